// margin_rank_loss(left, right, label) = max(0, margin - label * (left - right))
#pragma once

#include "math/formula.h"

namespace tpo::math {

struct MarginRank : Formula<3> {
  static constexpr int kLabelInput = 2;
  static constexpr int kGrads = 2;

  double margin;

  template <class V>
  TPO_INLINE V operator()(V left, V right, V label) const {
    return at_least(V(margin) - label * (left - right), V(0));
  }

  template <class V>
  TPO_INLINE Pair<V> grad(V grad, V left, V right, V label) const {
    const V loss = (*this)(left, right, label);
    const V grad_right = label * unless(loss == V(0), grad);
    return {V(0) - grad_right, grad_right};
  }
};

}  // namespace tpo::math
