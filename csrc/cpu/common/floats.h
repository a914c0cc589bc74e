// What the float32 loops of an optimised model share: their vector, and their activations.
#pragma once

#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/common/vec.h"
#include "jobs/finish.h"
#include "math/sigmoid.h"

namespace tpo::CPU_CAPABILITY {

using Floats = Vec<float>;
constexpr int64_t kWidth = Floats::size();

// Calls body(i) for each whole vector of [0, n), and then body(i, count) for the rest.
template <class Body>
TPO_INLINE void for_each_vector(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + kWidth <= n; i += kWidth) body(i);
  if (i < n) body(i, n - i);
}

// The lanes past `count` have the value `spare`.
TPO_INLINE Floats load_or(float spare, const float* from, int64_t count) {
  const Floats is_loaded = Floats::arange(0.f, 1.f) < Floats(count);
  return select_lanes(is_loaded, Floats::loadu(from, count), Floats(spare));
}

TPO_INLINE Floats load_or(float, const float* from) {
  return Floats::loadu(from);
}

// out[i] = function(x[i]), for a function of Steps. The two may be the same memory.
template <class Function>
TPO_INLINE void map_floats(const float* x, float* out, int64_t n, const Function& function) {
  int64_t i = 0;
  for (; i + 2 * kWidth <= n; i += 2 * kWidth) store_step(out + i, function(load_step(x + i)));
  if (i == n) return;
  // The second vector overlaps the first, or repeats it.
  const int64_t count = min(kWidth, n - i), second = n - count;
  const auto result = function({Floats::loadu(x + i, count), Floats::loadu(x + second, count)});
  result.lo.store(out + i, count);
  result.hi.store(out + second, count);
}

// x times the normal distribution's P(X < x). Its tail is formula 7.1.26 of Abramowitz and Stegun,
// whose error is under 1e-7.
template <class V>
TPO_INLINE V gelu(V x) {
  const V t = V(1) / fmadd(x.abs(), V(0.3275911f * float(M_SQRT1_2)), V(1));
  const V series =
      math::polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  const V tail = V(0.5f) * t * series * math::exp_nonpositive(V(-0.5f) * x * x);
  return x * math::where(x > V(0), V(1) - tail, tail);
}

// Near 0, where the sigmoid's form would cancel, it takes the Taylor series.
template <class V>
TPO_INLINE V tanh(V x) {
  const V series = x * math::polynomial(x * x, 1.f, -1.f / 3, 2.f / 15, -17.f / 315, 62.f / 2835);
  return math::where(x.abs() < V(0.25f), series, fmadd(math::sigmoid(x + x), V(2), V(-1)));
}

template <class V>
TPO_INLINE V clamp_between(V x, float low, float high) {
  return clamp_max(clamp_min(x, V(low)), V(high));
}

template <class V>
TPO_INLINE V hardswish(V x) {
  return x * clamp_between(fmadd(x, V(1.f / 6), V(0.5f)), 0, 1);
}

// Calls use(activate), where `activate` is the finish's activation as a function of Steps.
template <class Use>
TPO_INLINE void with_activation(const Finish& finish, const Use& use) {
  using V = Step<float>;
  const float alpha = finish.alpha, beta = finish.beta;
  // An exponential underflows where its activation saturates.
  const auto use_flushing = [&](const auto& activate) {
    const FlushDenormals flush;
    use(activate);
  };
  switch (finish.activation) {
    case Activation::kClamp:
      return use([=](V x) { return clamp_between(x, alpha, beta); });
    case Activation::kLeakyRelu:
      return use([=](V x) { return math::where(x > V(0), x, x * V(alpha)); });
    case Activation::kHardsigmoid:
      return use([=](V x) { return clamp_between(fmadd(x, V(alpha), V(beta)), 0, 1); });
    case Activation::kHardswish:
      return use([](V x) { return hardswish(x); });
    case Activation::kSigmoid:
      return use_flushing([](V x) { return math::sigmoid(x); });
    case Activation::kSilu:
      return use_flushing([](V x) { return x * math::sigmoid(x); });
    case Activation::kGelu:
      return use_flushing([](V x) { return gelu(x); });
    case Activation::kTanh:
      return use_flushing([](V x) { return tanh(x); });
    default:
      return use([](V x) { return x; });
  }
}

}  // namespace tpo::CPU_CAPABILITY
