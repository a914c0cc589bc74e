// hardsigmoid(x) = clamp(slope * x + offset, 0, 1). Its gradient is 0 at the two corners.
#pragma once

#include "math/formula.h"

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
    const V unclamped = V(slope) * x + V(offset);
    return unless((unclamped <= V(0)) | (unclamped >= V(1)), grad * V(slope));
  }
};

}  // namespace tpo::math
