// log_loss(p, label) = -label * log(p + epsilon) - (1 - label) * log(1 - p + epsilon)
#pragma once

#include "math/formula.h"

namespace tpo::math {

struct LogLoss : Formula<2> {
  static constexpr int kLabelInput = 1;

  double epsilon;

  template <class V>
  TPO_INLINE V operator()(V p, V label) const {
    return (label - V(1)) * log(V(1) - p + V(epsilon)) - label * log(p + V(epsilon));
  }

  template <class V>
  TPO_INLINE V grad(V grad, V p, V label) const {
    return grad * ((V(1) - label) / (V(1) - p + V(epsilon)) - label / (p + V(epsilon)));
  }
};

}  // namespace tpo::math
