#include "core/registry.h"
#include "jobs/cpu_only.h"

// Sends CPU tensors to the kernels of csrc/cuda. An operator without one then raises, unless it is
// meant for the CPU alone.
extern "C" void install_kernels() {
  for (auto& [job, slot] : tpo::kernel_slots()) {
    if (job != typeid(tpo::ConvolutionJob).name()) slot.cpu = slot.cuda;
  }
}
