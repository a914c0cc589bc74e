#pragma once

#include "math/primitives.h"

namespace tpo::math {

struct Hardsigmoid : Formula<1> {
  double slope, offset;

  template <class V>
  TPO_INLINE V operator()(V x) const {
    return at_most(at_least(V(slope) * x + V(offset), V(0)), V(1));
  }
};

struct HardsigmoidGrad : Formula<2> {
  double slope, offset;

  template <class V>
  TPO_INLINE V operator()(V grad, V x) const {
    const V line = V(slope) * x + V(offset);
    return unless((line <= V(0)) | (line >= V(1)), grad * V(slope));
  }
};

}  // namespace tpo::math
