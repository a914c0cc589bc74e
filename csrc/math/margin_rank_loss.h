#pragma once

#include "math/primitives.h"

namespace tpo::math {

struct MarginRank : Formula<3> {
  static constexpr int kLabel = 2;
  static constexpr int kGrads = 2;

  double margin;

  template <class V>
  TPO_INLINE V operator()(V left, V right, V label) const {
    return at_least(V(margin) - label * (left - right), V(0));
  }

  template <class V>
  TPO_INLINE Pair<V> grad(V grad, V left, V right, V label) const {
    const V push = label * unless((*this)(left, right, label) == V(0), grad);
    return {V(0) - push, push};
  }
};

}  // namespace tpo::math
