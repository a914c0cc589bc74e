// exp and log on vectors. The float versions are inline, which makes them several times faster than
// a call into Sleef, and are good to 2 units in the last place. Coefficients are minimax fits.
#pragma once

#include <cfloat>

#include "cpu/vec.h"
#include "math/primitives.h"

namespace tpo::math {

template <>
struct Elementary<at::vec::Vectorized<double>> {
  using V = at::vec::Vectorized<double>;
  static TPO_INLINE V exp(V x) { return x.exp(); }
  static TPO_INLINE V log(V x) { return x.log(); }
  static TPO_INLINE V log1p(V x) { return x.log1p(); }
};

template <>
struct Elementary<at::vec::Vectorized<float>> {
  using V = at::vec::Vectorized<float>;
  using Bits = at::vec::Vectorized<int32_t>;

  // 2^n * exp(r). Adding 1.5 * 2^23 rounds n into the low bits, from where it becomes an exponent.
  // At -88 that exponent is 0, and so is the result.
  static TPO_INLINE V exp(V x) {
    const V rounder(12582912.f + 127.f);
    x = clamp_min(x, V(-88.f));
    const V rounded = fmadd(x, V(1.44269504f), rounder), n = rounded - rounder;
    const V r = fmadd(n, V(2.12194440e-4f), fmadd(n, V(-0.693359375f), x));
    return at::vec::cast<float>(at::vec::cast<int32_t>(rounded) << Bits(23)) *
           polynomial(r, 1.f, 0.999999706f, 0.499991481f, 0.166676377f, 0.0418981185f,
                      0.00829028867f);
  }

  // x = 2^n * m with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
  static TPO_INLINE V log(V x) {
    const Bits bits = at::vec::cast<int32_t>(x), n = (bits - Bits(0x3f3504f3)) >> Bits(23);
    const V m = at::vec::cast<float>(bits - (n << Bits(23)));
    const V s = (m - V(1)) / (m + V(1));
    const V log_m = s * polynomial(s * s, 2.f, 0.666667762f, 0.399775574f, 0.298714252f);
    const V result = fmadd(at::vec::convert_to_fp_of_same_size<float>(n), V(0.693147181f), log_m);
    const V ordinary = (x >= V(FLT_MIN)) & (x <= V(FLT_MAX));
    if (C10_LIKELY((ordinary & V(1)).zero_mask() == 0)) return result;
    return V::blendv(slow_log(x), result, ordinary);
  }

  static TPO_INLINE V log1p(V x) { return twice_atanh(x / (x + V(2))); }

  // Its NaN is the standard one, which store_any_order relies on.
  static __attribute__((noinline, cold)) V slow_log(V x) {
    return V::blendv(V(NAN), x.log(), x >= V(0));
  }
};

}  // namespace tpo::math
