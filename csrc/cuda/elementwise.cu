#include "cuda/sum.cuh"
#include "math/elementwise.h"

namespace tpo::cuda {

static const bool registered[] = {
    register_maps<math::Sub>(),
};

}  // namespace tpo::cuda
