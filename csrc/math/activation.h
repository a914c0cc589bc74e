// The activations of jobs/finish.h, in float32.
#pragma once

#include "jobs/finish.h"
#include "math/sigmoid.h"

namespace tpo::math {

// x times the normal distribution's P(X < x). Its tail is formula 7.1.26 of Abramowitz and Stegun,
// whose error is under 1e-7.
template <class V>
TPO_INLINE V gelu(V x) {
  const V t = V(1) / multiply_add(absolute(x), V(0.3275911f * float(M_SQRT1_2)), V(1));
  const V series =
      polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  const V tail = V(0.5f) * t * series * exp_nonpositive(V(-0.5f) * x * x);
  return x * where(x > V(0), V(1) - tail, tail);
}

// Near 0, where the sigmoid's form would cancel, it takes the Taylor series.
template <class V>
TPO_INLINE V hyperbolic_tangent(V x) {
  const V series = x * polynomial(x * x, 1.f, -1.f / 3, 2.f / 15, -17.f / 315, 62.f / 2835);
  return where(absolute(x) < V(0.25f), series, multiply_add(sigmoid(x + x), V(2), V(-1)));
}

template <class V>
TPO_INLINE V clamp_between(V x, float low, float high) {
  return at_most(at_least(x, V(low)), V(high));
}

template <class V>
TPO_INLINE V hardswish(V x) {
  return x * clamp_between(multiply_add(x, V(1.f / 6), V(0.5f)), 0, 1);
}

// Calls use(activate), where `activate` is the finish's activation as a function of V.
TPO_EITHER_SIDE
template <class V, class Use>
TPO_INLINE void with_activation(const Finish& finish, const Use& use) {
  const float alpha = finish.alpha, beta = finish.beta;
  switch (finish.activation) {
    case Activation::kClamp:
      return use([=](V x) { return clamp_between(x, alpha, beta); });
    case Activation::kLeakyRelu:
      return use([=](V x) { return where(x > V(0), x, x * V(alpha)); });
    case Activation::kHardsigmoid:
      return use([=](V x) { return clamp_between(multiply_add(x, V(alpha), V(beta)), 0, 1); });
    case Activation::kHardswish:
      return use([](V x) { return hardswish(x); });
    case Activation::kSigmoid:
      return use([](V x) { return sigmoid(x); });
    case Activation::kSilu:
      return use([](V x) { return x * sigmoid(x); });
    case Activation::kGelu:
      return use([](V x) { return gelu(x); });
    case Activation::kTanh:
      return use([](V x) { return hyperbolic_tangent(x); });
    default:
      return use([](V x) { return x; });
  }
}

}  // namespace tpo::math
