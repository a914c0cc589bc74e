#include "core/registry.h"
#include "jobs/cpu_only.h"

template <class... Job>
static bool is_among(std::string_view name, tpo::JobList<Job...>) {
  return ((name == typeid(Job).name()) || ...);
}

// Sends CPU tensors to the kernels of csrc/cuda. An operator without one then raises, unless it is
// meant for the CPU alone.
extern "C" void install_kernels() {
  for (auto& [job, slot] : tpo::kernel_slots()) {
    if (!is_among(job, tpo::CpuOnlyJobs{})) slot.cpu = slot.cuda;
  }
}
