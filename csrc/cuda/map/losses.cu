// Compiles the map and sum kernels for the losses and their gradients.
#include "cuda/map/sum.cuh"
#include "jobs/formulas.h"

namespace tpo::cuda {

static const bool registered = register_formulas(LossJobs{});

}  // namespace tpo::cuda
