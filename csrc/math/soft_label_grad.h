// The gradient of cross entropy with respect to a soft label, without class weights.
// The loss is linear in the label, so this is -scale * log(softmax(x)), class by class.
#pragma once

#include "math/formula.h"

namespace tpo::math {

struct SoftLabelGrad : Formula<4> {
  double scale;  // 1 - epsilon, divided by the number of rows for a mean

  // `max` and `log_factor` belong to the row: log_factor = -log(sum(exp(x - max))).
  // A class that is masked with a logit of -inf gets 0.
  template <class V>
  TPO_INLINE V operator()(V grad, V x, V max, V log_factor) const {
    const V log_p = x - max + log_factor;
    return unless(log_p == V(-INFINITY), grad * V(-scale) * log_p);
  }
};

}  // namespace tpo::math
