// Step, the value that CPU kernels compute on: two SIMD vectors that act as one.
//
// A lane is one element of a vector, and a loop advances by a step of 2 * kLanes elements. There
// are two vectors because that is what one vector of a half type widens to, and because their
// interleaved instructions give the processor two independent chains through a long formula.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include "core/dtype.h"

// Forces a lambda inline. It goes after the lambda's parameters.
#define TPO_LAMBDA __attribute__((always_inline))

// Marks a function of many vector operations. It is inline, except on x86 without AVX2: there each
// vector operation is a loop, and inlining many takes minutes to compile.
#if defined(__x86_64__) && !defined(__AVX2__)
#define TPO_LONG_FORMULA __attribute__((noinline))
#else
#define TPO_LONG_FORMULA TPO_INLINE
#endif

namespace tpo::CPU_CAPABILITY {

template <class S>
using Vec = at::vec::Vectorized<S>;

// `yes` in the lanes where the mask is set, and `no` in the others.
template <class S>
TPO_INLINE Vec<S> select_lanes(const Vec<S>& mask, const Vec<S>& yes, const Vec<S>& no) {
#ifdef CPU_CAPABILITY_AVX512
  // One instruction, where torch's blend first compares the mask with all ones.
  constexpr int kFirstChoosesBits = 0xca;
  using Bits = at::vec::int_same_size_t<S>;
  using at::vec::cast;
  const __m512i bits = _mm512_ternarylogic_epi32(cast<Bits>(mask), cast<Bits>(yes), cast<Bits>(no),
                                                 kFirstChoosesBits);
  return cast<S>(Vec<Bits>(bits));
#else
  return Vec<S>::blendv(no, yes, mask);
#endif
}

template <class S>
struct Step {
  using value_type = S;

  Vec<S> lo;  // the first kLanes elements
  Vec<S> hi;  // the rest

  Step() = default;
  TPO_INLINE Step(const Vec<S>& lo, const Vec<S>& hi) : lo(lo), hi(hi) {}
  TPO_INLINE explicit Step(S value) : lo(value), hi(lo) {}

  // A comparison gives a mask: a Step with all bits set in the lanes where it holds.
#define TPO_STEP_OPERATOR(op)                            \
  TPO_INLINE Step operator op(const Step& other) const { \
    return {lo op other.lo, hi op other.hi};             \
  }
  TPO_STEP_OPERATOR(+)
  TPO_STEP_OPERATOR(-)
  TPO_STEP_OPERATOR(*)
  TPO_STEP_OPERATOR(/)
  TPO_STEP_OPERATOR(&)
  TPO_STEP_OPERATOR(|)
  TPO_STEP_OPERATOR(^)
  TPO_STEP_OPERATOR(<<)
  TPO_STEP_OPERATOR(>>)
  TPO_STEP_OPERATOR(==)
  TPO_STEP_OPERATOR(!=)
  TPO_STEP_OPERATOR(<)
  TPO_STEP_OPERATOR(<=)
  TPO_STEP_OPERATOR(>)
  TPO_STEP_OPERATOR(>=)
#undef TPO_STEP_OPERATOR

  TPO_INLINE Step abs() const { return {lo.abs(), hi.abs()}; }

  static TPO_INLINE Step blendv(const Step& no, const Step& yes, const Step& mask) {
    return {select_lanes(mask.lo, yes.lo, no.lo), select_lanes(mask.hi, yes.hi, no.hi)};
  }

  friend TPO_INLINE Step clamp_min(const Step& x, const Step& low) {
    return {at::vec::clamp_min(x.lo, low.lo), at::vec::clamp_min(x.hi, low.hi)};
  }

  friend TPO_INLINE Step clamp_max(const Step& x, const Step& high) {
    return {at::vec::clamp_max(x.lo, high.lo), at::vec::clamp_max(x.hi, high.hi)};
  }

  friend TPO_INLINE Step fmadd(const Step& a, const Step& b, const Step& c) {
    return {at::vec::fmadd(a.lo, b.lo, c.lo), at::vec::fmadd(a.hi, b.hi, c.hi)};
  }

  // The same bits as another type of the same size.
  template <class To>
  TPO_INLINE Step<To> as() const {
    return {at::vec::cast<To>(lo), at::vec::cast<To>(hi)};
  }
};

}  // namespace tpo::CPU_CAPABILITY
