// What the float32 loops of an optimised model share: their vector, and their activations.
#pragma once

#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/common/vec.h"
#include "math/activation.h"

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

// Calls use(activate), where `activate` is the finish's activation as a function of Steps.
template <class Use>
TPO_INLINE void with_activation(const Finish& finish, const Use& use) {
  // An exponential underflows where its activation saturates.
  const FlushDenormals flush(finish.activation >= Activation::kSigmoid);
  math::with_activation<Step<float>>(finish, use);
}

}  // namespace tpo::CPU_CAPABILITY
