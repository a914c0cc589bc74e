// What formulas are written in. V is a scalar or a vector type, whose comparisons give masks.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/dtype.h"

namespace tpo::math {

template <class V>
constexpr bool is_scalar = std::is_floating_point_v<V>;

template <class V>
TPO_INLINE V least_normal() {
  if constexpr (is_scalar<V>) {
    return sizeof(V) == 4 ? FLT_MIN : DBL_MIN;
  } else {
    return V(least_normal<typename V::value_type>());
  }
}

template <class V>
struct Pair {
  V first, second;
};

template <class Mask, class V>
TPO_INLINE V where(Mask mask, V yes, V no) {
  if constexpr (is_scalar<V>) {
    return mask ? yes : no;
  } else {
    return V::blendv(no, yes, mask);
  }
}

// 0 where the mask is set.
template <class Mask, class V>
TPO_INLINE V unless(Mask mask, V x) {
  if constexpr (is_scalar<V>) {
    return mask ? V(0) : x;
  } else {
    return x ^ (x & mask);
  }
}

// Lets a formula skip a term that is nearly always 0.
template <class V>
TPO_INLINE bool is_all_zero(V x) {
  if constexpr (is_scalar<V>) {
    return x == 0;
  } else {
    return (x.lo.zero_mask() & x.hi.zero_mask()) == V(0).lo.zero_mask();
  }
}

// A product that is 0 whenever the factor is, even if x is infinite.
template <class V>
TPO_INLINE V times_or_zero(V factor, V x) {
  return unless(factor == V(0), factor * x);
}

template <class V>
TPO_INLINE V absolute(V x) {
  if constexpr (is_scalar<V>) {
    return std::fabs(x);
  } else {
    return x.abs();
  }
}

// The two clamps keep a NaN in x.
template <class V>
TPO_INLINE V at_least(V x, V low) {
  if constexpr (is_scalar<V>) {
    return x < low ? low : x;
  } else {
    return clamp_min(x, low);
  }
}

template <class V>
TPO_INLINE V at_most(V x, V high) {
  if constexpr (is_scalar<V>) {
    return x > high ? high : x;
  } else {
    return clamp_max(x, high);
  }
}

// a * b + c. Nothing else is ever fused.
template <class V>
TPO_INLINE V multiply_add(V a, V b, V c) {
  if constexpr (is_scalar<V>) {
    return std::fma(a, b, c);
  } else {
    return fmadd(a, b, c);
  }
}

template <class V, class First, class... Rest>
TPO_INLINE V polynomial(V x, First first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return V(first);
  } else {
    return multiply_add(polynomial(x, rest...), x, V(first));
  }
}

// log(1 + x) in float32 is 2 atanh(s) with s = x / (2 + x), which needs no exponent for x up to 1.
template <class V>
TPO_INLINE V twice_atanh(V s) {
  return s * polynomial(s * s, 2.f, 0.666664163f, 0.400215294f, 0.280017652f, 0.280122024f);
}

// For doubles. cpu/common/elementary.h has the vectors.
template <class V>
struct Elementary {
  static TPO_INLINE V exp(V x) { return std::exp(x); }
  static TPO_INLINE V log(V x) { return std::log(x); }
  static TPO_INLINE V log1p(V x) { return std::log1p(x); }
};

// For a divisor that is a normal number below 2^126. On a GPU it is good to 2 ulps, and takes two
// instructions where an IEEE division takes ten.
template <class V>
TPO_INLINE V quick_divide(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
  } else
#endif
    return a / b;
}

template <>
struct Elementary<float> {
  static TPO_INLINE float exp(float x) {
    x *= 1.44269504f;
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return std::exp2(x);
#endif
  }
  static TPO_INLINE float log(float x) { return std::log(x); }
  static TPO_INLINE float log1p(float x) { return twice_atanh(quick_divide(x, x + 2)); }
};

// For x <= 0 or NaN. A result too small to be a normal number may be 0.
template <class V>
TPO_INLINE V exp_nonpositive(V x) {
  return Elementary<V>::exp(x);
}

// The same, but up to 80 in float32 and 700 in float64. Past that the result means nothing.
template <class V>
TPO_INLINE V exp_bounded(V x) {
  return Elementary<V>::exp(x);
}

template <class V>
TPO_INLINE V log(V x) {
  return Elementary<V>::log(x);
}

// For x from 0 to 1, or NaN.
template <class V>
TPO_INLINE V log1p_unit(V x) {
  return Elementary<V>::log1p(x);
}

// The base of a formula for the map loops. Its call operator takes kInputs values and returns a
// value or a Pair. One that checks labels also has rejects(), a mask, and a message.
template <int Inputs, int Outputs = 1>
struct Formula {
  static constexpr int kInputs = Inputs;
  static constexpr int kOutputs = Outputs;
  static constexpr bool kChecksLabels = false;
  static constexpr int kGrads = 1;             // of a loss: how many values its grad() returns
  static constexpr bool kSumsToShape = false;  // whether a sum may be more than one number

  // The rest are for speed alone.
  static constexpr int kLabel = -1;             // the input that is often int64 or bool
  static constexpr int kScalar = -1;            // the input that always has one element
  static constexpr bool kBroadcasts = false;    // whether inputs are often expanded
  static constexpr bool kHasUsualCase = false;  // if is_usual(), usual() is a copy with constants
};

// The gradient of a loss. The incoming gradient is its first input, and scale is 1/N for a mean.
template <class Loss>
struct LossGrad : Formula<Loss::kInputs + 1, Loss::kGrads> {
  static constexpr int kLabel = Loss::kLabel + 1;
  static constexpr int kScalar = Loss::kScalar < 0 ? -1 : Loss::kScalar + 1;
  static constexpr bool kHasUsualCase = Loss::kHasUsualCase;

  Loss loss;
  double scale;

  TPO_INLINE bool is_usual() const { return loss.is_usual(); }
  TPO_INLINE LossGrad usual() const { return {{}, loss.usual(), scale}; }

  template <class V, class... Inputs>
  TPO_INLINE auto operator()(V grad, Inputs... inputs) const {
    return loss.grad(grad * V(scale), inputs...);
  }
};

struct Scale : Formula<1> {
  static constexpr bool kSumsToShape = true;

  double factor;

  template <class V>
  TPO_INLINE V operator()(V x) const {
    return x * V(factor);
  }
};

}  // namespace tpo::math
