// Compiled once an instruction set. Nothing here may run before cpu/select.cpp has chosen it, so
// kernels are registered by a call and not by static initialisers.
#include "cpu/cross_entropy.h"
#include "cpu/label_smooth.h"
#include "cpu/maxout.h"
#include "cpu/sum.h"
#include "cpu/temporal_shift.h"
#include "math/elementwise.h"
#include "math/hardsigmoid.h"
#include "math/log_loss.h"
#include "math/margin_rank_loss.h"
#include "math/modified_huber_loss.h"
#include "math/sigmoid_focal_loss.h"

namespace tpo::CPU_CAPABILITY {

void register_kernels() {
  register_loss<math::ModifiedHuber, math::ModifiedHuberGrad>();
  register_loss<math::MarginRank, math::MarginRankGrad>();
  register_loss<math::LogLoss, math::LogLossGrad>();
  register_loss<math::SigmoidFocal, math::SigmoidFocalGrad>();

  register_maps<math::Hardsigmoid, math::HardsigmoidGrad>();
  register_maps<math::Add, math::Sub, math::Mul, math::Div>();
  register_broadcast_grads<math::Scale, math::MulGrad, math::DivGrad>();

  register_maps<math::SmoothUniform, math::SmoothPrior>();
  register_cpu(smooth_indices);

  register_cpu(maxout);
  register_cpu(maxout_grad);
  register_cpu(temporal_shift);

  register_cpu(cross_entropy);
  register_cpu(cross_entropy_grad);
}

}  // namespace tpo::CPU_CAPABILITY
