// Registers every CPU kernel of one instruction set's build. core/instruction_set.cpp calls it.
#include "cpu/common/run.h"
#include "jobs/cpu_only.h"
#include "jobs/own_loops.h"

namespace tpo::CPU_CAPABILITY {

template <class... Job>
void register_loops(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cpu, run), ...);
}

void register_kernels() {
  register_losses();
  register_elementwise();
  register_loops(OwnLoopJobs{});
  register_loops(CpuOnlyJobs{});
}

}  // namespace tpo::CPU_CAPABILITY
