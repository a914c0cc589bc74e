// The four arithmetic operators and their gradients.
#pragma once

#include "math/formula.h"

namespace tpo::math {

// A formula whose inputs are often broadcast, so that their gradients are summed back to a shape.
template <int Inputs, int Outputs = 1>
struct Broadcasting : Formula<Inputs, Outputs> {
  static constexpr bool kBroadcasts = true;
  static constexpr bool kSumsToShape = true;
};

struct Add : Broadcasting<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x + y;
  }
};

struct Sub : Broadcasting<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x - y;
  }
};

struct Mul : Broadcasting<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x * y;
  }
};

struct Div : Broadcasting<2> {
  template <class V>
  TPO_INLINE V operator()(V x, V y) const {
    return x / y;
  }
};

// These return the gradients of x and of y. Add and Sub use Scale for theirs.

struct MulGrad : Broadcasting<3, 2> {
  template <class V>
  TPO_INLINE Pair<V> operator()(V grad, V x, V y) const {
    return {grad * y, grad * x};
  }
};

struct DivGrad : Broadcasting<3, 2> {
  template <class V>
  TPO_INLINE Pair<V> operator()(V grad, V x, V y) const {
    const V grad_x = grad / y;
    // The second is -grad * x / (y * y), in which y * y could overflow.
    return {grad_x, V(0) - grad_x * (x / y)};
  }
};

}  // namespace tpo::math
