// exp and log on vectors. They are inline, which makes them several times faster than a call into
// Sleef, and are good to 2 units in the last place. Floats take minimax fits, and doubles series.
#pragma once

#include <limits>

#include "cpu/common/vec.h"
#include "math/primitives.h"

namespace tpo::math {

// Its NaN is the standard one, which store_any_order relies on.
template <class V>
__attribute__((noinline, cold)) V slow_log(V x) {
  return V::blendv(V(NAN), x.log(), x >= V(0));
}

// Corrects a logarithm where x is not a positive normal number.
template <class V>
TPO_INLINE V log_anywhere(V x, V log) {
  using Limits = std::numeric_limits<typename V::value_type>;
  const V ordinary = (x >= V(Limits::min())) & (x <= V(Limits::max()));
  if (C10_LIKELY((ordinary.lo & ordinary.hi & V(1).lo).zero_mask() == 0)) return log;
  return V::blendv({slow_log(x.lo), slow_log(x.hi)}, log, ordinary);
}

template <>
struct Elementary<CPU_CAPABILITY::Step<double>> {
  using V = CPU_CAPABILITY::Step<double>;
  using Bits = CPU_CAPABILITY::Step<int64_t>;
  static constexpr double kLog2High = 0x1.62e42fee00000p-1, kLog2Low = 0x1.a39ef35793c76p-33;

  // As for floats below. The even and odd terms are two chains, which run side by side.
  static TPO_LONG_FORMULA V exp(V x) {
    const V rounder(0x1.8p52 + 1023);
    x = clamp_min(x, V(-709.));
    const V rounded = fmadd(x, V(M_LOG2E), rounder), n = rounded - rounder;
    const V r = fmadd(n, V(-kLog2Low), fmadd(n, V(-kLog2High), x)), square = r * r;
    const V even =
        polynomial(square, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600);
    const V odd = polynomial(square, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800,
                             1. / 6227020800);
    return (rounded.as<int64_t>() << Bits(52)).as<double>() *
           (V(1) + fmadd(square, fmadd(r, odd, even), r));
  }

  static TPO_LONG_FORMULA V log(V x) {
    constexpr int64_t kRootOfHalf = 0x3fe6a09e667f3bcd, kOne = 0x3ff0000000000000;
    const Bits bits = x.as<int64_t>();
    const Bits power = (bits + Bits(kOne - kRootOfHalf)) & Bits(0x7ff0000000000000);
    const V m = (bits - power + Bits(kOne)).as<double>();
    // An integer in the low bits of 2^52 is added to it.
    const V n = ((power >> Bits(52)).as<double>() | V(0x1p52)) - V(0x1p52 + 1023);
    const V log_m = twice_atanh<11>((m - V(1)) / (m + V(1)));
    return log_anywhere(x, fmadd(n, V(kLog2High), fmadd(n, V(kLog2Low), log_m)));
  }

  static TPO_LONG_FORMULA V log1p(V x) { return twice_atanh<17>(x / (x + V(2))); }

  template <int Terms>
  static TPO_INLINE V twice_atanh(V s) {
    const V square = s * s, fourth = square * square;
    V even(0), odd(0);
#pragma GCC unroll 16
    for (int k = Terms / 2 * 2; k > 0; k -= 2) {
      even = fmadd(even, fourth, V(2. / (2 * k + 1)));
      odd = fmadd(odd, fourth, V(2. / (2 * k - 1)));
    }
    return fmadd(s * square, fmadd(square, even, odd), s + s);
  }
};

template <>
struct Elementary<CPU_CAPABILITY::Step<float>> {
  using V = CPU_CAPABILITY::Step<float>;
  using Bits = CPU_CAPABILITY::Step<int32_t>;

  // 2^n * exp(r). Adding 1.5 * 2^23 rounds n into the low bits, from where it becomes an exponent.
  // At -88 that exponent is 0, and so is the result.
  static TPO_LONG_FORMULA V exp(V x) {
    const V rounder(12582912.f + 127.f);
    x = clamp_min(x, V(-88.f));
    const V rounded = fmadd(x, V(1.44269504f), rounder), n = rounded - rounder;
    const V r = fmadd(n, V(2.12194440e-4f), fmadd(n, V(-0.693359375f), x));
    return (rounded.as<int32_t>() << Bits(23)).as<float>() *
           polynomial(r, 1.f, 0.999999706f, 0.499991481f, 0.166676377f, 0.0418981185f,
                      0.00829028867f);
  }

  // x = 2^n * m with m within a factor of sqrt(2) of 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
  static TPO_LONG_FORMULA V log(V x) {
    const Bits bits = x.as<int32_t>(), n = (bits - Bits(0x3f3504f3)) >> Bits(23);
    const V m = (bits - (n << Bits(23))).as<float>();
    const V s = (m - V(1)) / (m + V(1));
    const V log_m = s * polynomial(s * s, 2.f, 0.666667762f, 0.399775574f, 0.298714252f);
    const V power{at::vec::convert_to_fp_of_same_size<float>(n.lo),
                  at::vec::convert_to_fp_of_same_size<float>(n.hi)};
    return log_anywhere(x, fmadd(power, V(0.693147181f), log_m));
  }

  static TPO_LONG_FORMULA V log1p(V x) { return twice_atanh(x / (x + V(2))); }
};

}  // namespace tpo::math
