// The CPU kernels are compiled once for each instruction set. When the library loads, this file
// registers one of those builds. It follows torch's choice, which ATEN_CPU_CAPABILITY overrides.
#include "core/instruction_set.h"

#include <ATen/Version.h>

#include <string>

namespace tpo {

namespace DEFAULT {
void register_kernels();
}
namespace AVX2 {
void register_kernels();
}
namespace AVX512 {
void register_kernels();
}

// Returns the name of the instruction set.
static const char* register_cpu_kernels() {
#ifdef __x86_64__
  const std::string capability = at::get_cpu_capability();
  if (capability == "AVX512") {
    AVX512::register_kernels();
    return "AVX-512";
  }
  if (capability == "AVX2") {
    AVX2::register_kernels();
    return "AVX2";
  }
#endif
  DEFAULT::register_kernels();
#ifdef __aarch64__
  return "NEON";
#else
  return "baseline";
#endif
}

static const char* const selected_instruction_set = register_cpu_kernels();

const char* instruction_set() {
  return selected_instruction_set;
}

}  // namespace tpo
