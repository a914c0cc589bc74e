#pragma once

#include "math/primitives.h"

namespace tpo::math {

// The gradient of cross entropy for a soft label, without class weights. A masked class gives 0.
struct SoftLabelGrad : Formula<4> {
  double scale;  // 1 - epsilon, and over N for a mean

  template <class V>
  TPO_INLINE V operator()(V grad, V x, V max, V log_factor) const {
    const V log_p = x - max + log_factor;
    return unless(log_p == V(-INFINITY), grad * V(-scale) * log_p);
  }
};

}  // namespace tpo::math
