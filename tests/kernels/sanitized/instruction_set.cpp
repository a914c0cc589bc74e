// Stands in for core/instruction_set.cpp: the sanitized library has one build of the kernels.
#include "core/instruction_set.h"

namespace tpo {

namespace SANITIZED {
void register_kernels();
}

static const bool registered = (SANITIZED::register_kernels(), true);

const char* instruction_set() {
  return "sanitized";
}

}  // namespace tpo
