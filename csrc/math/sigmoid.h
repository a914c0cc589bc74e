// The sigmoid and its relatives. Each is computed from e = exp(-|x|), which never overflows.
#pragma once

#include "math/primitives.h"

namespace tpo::math {

template <class V>
TPO_INLINE V sigmoid(V x) {
  const V e = exp_nonpositive(V(0) - absolute(x));
  return quick_divide(where(x > V(0), V(1), e), V(1) + e);
}

template <class V>
TPO_INLINE V log_sigmoid(V x) {
  return at_most(x, V(0)) - log1p_unit(exp_nonpositive(V(0) - absolute(x)));
}

// exp(x) with no limit on the range of x.
template <class V>
TPO_INLINE V exp_of_any(V x) {
  const V e = exp_nonpositive(V(0) - absolute(x));
  return where(x > V(0), V(1) / e, e);
}

}  // namespace tpo::math
