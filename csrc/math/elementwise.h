#pragma once

#include "math/primitives.h"

namespace tpo::math {

template <int Inputs, int Outputs = 1>
struct Broadcasting : Formula<Inputs, Outputs> {
  static constexpr bool kBroadcasts = true;
};

struct Sub : Broadcasting<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x - y;
  }
};

}  // namespace tpo::math
