#include "core/registry.h"

namespace tpo {

std::map<std::string, KernelSlot>& kernel_slots() {
  static std::map<std::string, KernelSlot> slots;
  return slots;
}

}  // namespace tpo
