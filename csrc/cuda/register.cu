#include "cuda/common/launch.cuh"
#include "jobs/own_loops.h"

namespace tpo::cuda {

template <class... Job>
bool register_loops(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cuda, run), ...);
  return true;
}

static const bool registered = register_loops(OwnLoopJobs{});

}  // namespace tpo::cuda
