#include "cuda/sum.cuh"
#include "math/elementwise.h"
#include "math/hardsigmoid.h"

namespace tpo::cuda {

static const bool registered[] = {
    register_maps<math::Hardsigmoid, math::HardsigmoidGrad>(),
    register_maps<math::Add, math::Sub, math::Mul, math::Div>(),
    register_broadcast_grads<math::MulGrad, math::DivGrad>(),
};

}  // namespace tpo::cuda
