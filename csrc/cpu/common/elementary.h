// exp, log and log1p on Steps. They are inline, which makes them several times faster than a call
// into Sleef, and are good to 2 units in the last place. Floats use minimax polynomials, and
// doubles use Taylor series.
//
// exp(x) = 2^n * exp(r), with n = round(x / ln 2) and r = x - n ln 2. Adding a large constant, the
// "rounder", leaves n plus the exponent's bias in the low bits of the sum, and a shift turns those
// into 2^n. ln 2 comes in a high and a low part, so that r is accurate.
//
// log(x) = n ln 2 + log(m), where x = 2^n * m and m is within a factor of sqrt(2) of 1. Then
// log(m) = 2 atanh((m - 1) / (m + 1)), whose series converges quickly.
#pragma once

#include <limits>

#include "cpu/common/vec.h"
#include "math/primitives.h"

namespace tpo::math {

// torch's logarithm, but with the default NaN, which store_any_order relies on.
template <class V>
__attribute__((noinline, cold)) V slow_log(V x) {
  // It fails on a denormal under FlushDenormals, so a small x is scaled up first.
  const V is_small = x < V(1);
  const V scaled = V::blendv(x, x * V(0x1p64), is_small);
  return V::blendv(V(NAN), scaled.log() - (V(64 * M_LN2) & is_small), x >= V(0));
}

// Corrects `fast_log` in the lanes where x is not a positive normal number.
template <class V>
TPO_INLINE V fix_special_logs(V x, V fast_log) {
  using Limits = std::numeric_limits<typename V::value_type>;
  const V is_normal = (x >= V(Limits::min())) & (x <= V(Limits::max()));
  const bool all_normal = (is_normal.lo & is_normal.hi & V(1).lo).zero_mask() == 0;
  if (C10_LIKELY(all_normal)) return fast_log;
  return V::blendv({slow_log(x.lo), slow_log(x.hi)}, fast_log, is_normal);
}

template <>
struct Elementary<CPU_CAPABILITY::Step<float>> {
  using V = CPU_CAPABILITY::Step<float>;
  using Bits = CPU_CAPABILITY::Step<int32_t>;
  static constexpr int kMantissaBits = 23;
  static constexpr int kExponentBias = 127;

  static TPO_LONG_FORMULA V exp(V x) {
    constexpr float kLog2OfE = 1.44269504f;
    constexpr float kLn2High = 0.693359375f;
    constexpr float kLn2Low = -2.12194440e-4f;
    constexpr float kUnderflow = -88.f;  // here the biased exponent is 0, and so is the result
    const V rounder(0x1.8p23f + kExponentBias);
    x = clamp_min(x, V(kUnderflow));
    const V rounded = fmadd(x, V(kLog2OfE), rounder);
    const V n = rounded - rounder;
    const V r = fmadd(n, V(-kLn2Low), fmadd(n, V(-kLn2High), x));
    const V exp_r =
        polynomial(r, 1.f, 0.999999706f, 0.499991481f, 0.166676377f, 0.0418981185f, 0.00829028867f);
    const V two_to_n = (rounded.as<int32_t>() << Bits(kMantissaBits)).as<float>();
    return two_to_n * exp_r;
  }

  static TPO_LONG_FORMULA V log(V x) { return fix_special_logs(x, log_of_normal(x, 0)); }

  // log(x * 2^extra_exponent), for a positive normal x.
  static TPO_LONG_FORMULA V log_of_normal(V x, int extra_exponent) {
    constexpr int32_t kSqrtHalfBits = 0x3f3504f3;
    constexpr float kLn2 = 0.693147181f;
    const Bits bits = x.as<int32_t>();
    const Bits exponent = (bits - Bits(kSqrtHalfBits)) >> Bits(kMantissaBits);
    const V m = (bits - (exponent << Bits(kMantissaBits))).as<float>();
    const V s = (m - V(1)) / (m + V(1));
    const V log_m = s * polynomial(s * s, 2.f, 0.666667762f, 0.399775574f, 0.298714252f);
    const Bits whole_exponent = exponent + Bits(extra_exponent);
    const V n{at::vec::convert_to_fp_of_same_size<float>(whole_exponent.lo),
              at::vec::convert_to_fp_of_same_size<float>(whole_exponent.hi)};
    return fmadd(n, V(kLn2), log_m);
  }

  static TPO_LONG_FORMULA V log1p(V x) { return twice_atanh(x / (x + V(2))); }
};

template <>
struct Elementary<CPU_CAPABILITY::Step<double>> {
  using V = CPU_CAPABILITY::Step<double>;
  using Bits = CPU_CAPABILITY::Step<int64_t>;
  static constexpr int kMantissaBits = 52;
  static constexpr int kExponentBias = 1023;
  static constexpr double kLn2High = 0x1.62e42fee00000p-1;
  static constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

  static TPO_LONG_FORMULA V exp(V x) {
    constexpr double kUnderflow = -709.;  // here the biased exponent is 0, and so is the result
    const V rounder(0x1.8p52 + kExponentBias);
    x = clamp_min(x, V(kUnderflow));
    const V rounded = fmadd(x, V(M_LOG2E), rounder);
    const V n = rounded - rounder;
    const V r = fmadd(n, V(-kLn2Low), fmadd(n, V(-kLn2High), x));
    // The even and the odd terms of the series are two chains, which run side by side.
    const V square = r * r;
    const V even =
        polynomial(square, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600);
    const V odd = polynomial(square, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800,
                             1. / 6227020800);
    const V exp_r = V(1) + fmadd(square, fmadd(r, odd, even), r);
    const V two_to_n = (rounded.as<int64_t>() << Bits(kMantissaBits)).as<double>();
    return two_to_n * exp_r;
  }

  static TPO_LONG_FORMULA V log(V x) { return fix_special_logs(x, log_of_normal(x, 0)); }

  static TPO_LONG_FORMULA V log_of_normal(V x, int extra_exponent) {
    constexpr int64_t kSqrtHalfBits = 0x3fe6a09e667f3bcd;
    constexpr int64_t kOneBits = 0x3ff0000000000000;
    constexpr int64_t kExponentMask = 0x7ff0000000000000;
    const Bits bits = x.as<int64_t>();
    const Bits two_to_n = (bits + Bits(kOneBits - kSqrtHalfBits)) & Bits(kExponentMask);
    const V m = (bits - two_to_n + Bits(kOneBits)).as<double>();
    // This converts the exponent to a double: an integer in the low bits of 2^52 is added to it.
    const Bits biased_n = two_to_n >> Bits(kMantissaBits);
    const V n = (biased_n.as<double>() | V(0x1p52)) - V(0x1p52 + kExponentBias - extra_exponent);
    const V log_m = twice_atanh</*Terms=*/11>((m - V(1)) / (m + V(1)));
    return fmadd(n, V(kLn2High), fmadd(n, V(kLn2Low), log_m));
  }

  // The argument of atanh reaches 1/3 here, twice what it does in log(), so it takes more terms.
  static TPO_LONG_FORMULA V log1p(V x) { return twice_atanh</*Terms=*/17>(x / (x + V(2))); }

  // The sum of 2 s^(2k + 1) / (2k + 1) for k below Terms, with even and odd k as two chains.
  template <int Terms>
  static TPO_INLINE V twice_atanh(V s) {
    const V square = s * s;
    const V fourth = square * square;
    V even(0);
    V odd(0);
#pragma GCC unroll 16
    for (int k = Terms / 2 * 2; k > 0; k -= 2) {
      even = fmadd(even, fourth, V(2. / (2 * k + 1)));
      odd = fmadd(odd, fourth, V(2. / (2 * k - 1)));
    }
    return fmadd(s * square, fmadd(square, even, odd), s + s);
  }
};

}  // namespace tpo::math
