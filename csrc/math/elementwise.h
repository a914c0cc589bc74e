#pragma once

#include "math/primitives.h"

namespace tpo::math {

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

// The gradients of Add and Sub are Scale.

struct MulGrad : Broadcasting<3, 2> {
  template <class V>
  TPO_INLINE Pair<V> operator()(V grad, V x, V y) const {
    return {grad * y, grad * x};
  }
};

struct DivGrad : Broadcasting<3, 2> {
  template <class V>
  TPO_INLINE Pair<V> operator()(V grad, V x, V y) const {
    const V over_y = grad / y;
    return {over_y, V(0) - over_y * (x / y)};  // y * y could overflow
  }
};

}  // namespace tpo::math
