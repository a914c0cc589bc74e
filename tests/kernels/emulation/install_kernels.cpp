#include "core/registry.h"

// Sends CPU tensors to the kernels of csrc/cuda. An operator without one then raises.
extern "C" void install_kernels() {
  for (auto& [job, slot] : tpo::kernel_slots()) slot.cpu = slot.cuda;
}
