#include "cuda/sum.cuh"
#include "math/margin_rank_loss.h"
#include "math/modified_huber_loss.h"

namespace tpo::cuda {

static const bool registered[] = {
    register_loss<math::ModifiedHuber, math::ModifiedHuberGrad>(),
    register_loss<math::MarginRank, math::MarginRankGrad>(),
};

}  // namespace tpo::cuda
