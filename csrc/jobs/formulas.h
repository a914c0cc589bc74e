// Every job of the map and sum loops. Each device compiles its kernels from these two lists.
#pragma once

#include "core/registry.h"
#include "jobs/map.h"
#include "math/elementwise.h"
#include "math/hardsigmoid.h"
#include "math/label_smooth.h"
#include "math/log_loss.h"
#include "math/margin_rank_loss.h"
#include "math/modified_huber_loss.h"
#include "math/sigmoid_focal_loss.h"
#include "math/soft_label_grad.h"
#include "math/varifocal_loss.h"

namespace tpo {

// The jobs of formulas whose outputs are always stored element by element.
template <class... F>
using Stored = JobList<MapJob<F>...>;

// The jobs of formulas that may also have an output summed.
template <class... F>
using StoredOrSummed = JobList<MapJob<F>..., SumJob<F>...>;

// The jobs of losses, which may be reduced, and of their gradients, which are stored.
template <class... Loss>
using WithGrads = Joined<StoredOrSummed<Loss...>, Stored<math::LossGrad<Loss>...>>;

using LossJobs = WithGrads<math::ModifiedHuber, math::MarginRank, math::LogLoss, math::SigmoidFocal,
                           math::Varifocal>;

using ElementwiseJobs =
    Joined<Stored<math::Hardsigmoid, math::HardsigmoidGrad, math::SmoothUniform, math::SmoothPrior,
                  math::SoftLabelGrad, math::Add, math::Sub, math::Mul, math::Div>,
           StoredOrSummed<math::Scale, math::MulGrad, math::DivGrad>>;

}  // namespace tpo
