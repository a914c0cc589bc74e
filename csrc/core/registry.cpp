#include "core/registry.h"

namespace tpo {

void (*run_signal_handlers)() = nullptr;

std::map<std::string, KernelSlot>& kernel_slots() {
  static std::map<std::string, KernelSlot> slots;
  return slots;
}

}  // namespace tpo
