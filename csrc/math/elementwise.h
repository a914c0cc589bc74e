#pragma once

#include "math/primitives.h"

namespace tpo::math {

struct Sub : Formula<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x - y;
  }
};

}  // namespace tpo::math
