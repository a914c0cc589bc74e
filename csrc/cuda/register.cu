// Registers the CUDA kernels of jobs/own_loops.h and cuda_only.h when the library loads.
#include "cuda/common/launch.cuh"
#include "jobs/cuda_only.h"
#include "jobs/own_loops.h"

namespace tpo::cuda {

// Returns true, to initialise a static.
template <class... Job>
bool register_loops(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cuda, run), ...);
  return true;
}

static const bool registered = register_loops(Joined<OwnLoopJobs, CudaOnlyJobs>{});

}  // namespace tpo::cuda
