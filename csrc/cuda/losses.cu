#include "cuda/sum.cuh"
#include "math/log_loss.h"
#include "math/margin_rank_loss.h"
#include "math/modified_huber_loss.h"
#include "math/sigmoid_focal_loss.h"

namespace tpo::cuda {

static const bool registered[] = {
    register_loss<math::ModifiedHuber, math::ModifiedHuberGrad>(),
    register_loss<math::MarginRank, math::MarginRankGrad>(),
    register_loss<math::LogLoss, math::LogLossGrad>(),
    register_loss<math::SigmoidFocal, math::SigmoidFocalGrad>(),
};

}  // namespace tpo::cuda
