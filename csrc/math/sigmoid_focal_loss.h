// The loss is alpha_t * miss^gamma * bce, with miss = 1 - p_t.
//
// Everything is written from the side that the logit favours, in terms of e = exp(-|x|), so that
// nothing overflows and nothing near 0 is a difference of numbers near 1. With s the sign of x:
//
//   wrong, right = the label's shares against that side and for it
//   likely   = 1 / (1 + e)
//   unlikely = e * likely
//   miss     = likely * wrong + unlikely * right
//   bce      = wrong * |x| + log1p(e)
//   d miss   = s * likely * unlikely * (wrong - right)
//   d bce    = s * (likely * wrong - unlikely * right)
#pragma once

#include "math/sigmoid.h"

namespace tpo::math {

struct SigmoidFocal : Formula<3> {
  static constexpr int kLabel = 1;
  static constexpr int kScalar = 2;
  static constexpr bool kHasUsualCase = true;
  static constexpr int kIgnoredLabel = -100;

  double alpha, gamma;
  bool odd_gamma = std::fmod(gamma, 2) == 1;

  TPO_INLINE bool is_usual() const { return gamma == 2; }
  TPO_INLINE SigmoidFocal usual() const { return {{}, alpha, 2, false}; }

  template <class V>
  struct Terms {
    V wrong, right, likely, unlikely, miss, bce;

    TPO_INLINE Terms(V x, V label) {
      const auto positive = x > V(0);
      const V size = absolute(x), e = exp_nonpositive(V(0) - size), other = V(1) - label;
      wrong = where(positive, other, label);
      right = where(positive, label, other);
      likely = quick_divide(V(1), V(1) + e);
      unlikely = e * likely;
      miss = multiply_add(likely, wrong, unlikely * right);
      bce = times_or_zero(wrong, size) + log1p_unit(e);
    }
  };

  template <class V>
  TPO_INLINE V alpha_t(V label) const {
    return multiply_add(V(2 * alpha - 1), label, V(1 - alpha));
  }

  // alpha_t * miss^gamma
  template <class V>
  TPO_INLINE V focus(V miss, V label) const {
    const V balance = alpha_t(label);
    if (gamma == 2) return balance * (miss * miss);
    if (gamma == 0) return balance;
    if (gamma == 1) return balance * miss;
    // A label outside [0, 1], even by a rounding error, can make `miss` negative or above 1.
    const V power = exp_of_any(V(gamma) * log(absolute(miss)));
    return balance * (odd_gamma ? where(miss < V(0), V(0) - power, power) : power);
  }

  // On a GPU, the reciprocal of the normalizer is then taken once a pack.
  template <class V>
  TPO_INLINE V operator()(V x, V label, V normalizer) const {
    const Terms<V> t(x, label);
    return unless(label == V(kIgnoredLabel), focus(t.miss, label) * t.bce * (V(1) / normalizer));
  }

  // The gradient without its sign.
  template <class V>
  TPO_INLINE V slope(const Terms<V>& t, V label) const {
    const V d_miss = t.likely * t.unlikely * (t.wrong - t.right);
    const V d_bce = t.likely * t.wrong - t.unlikely * t.right;
    if (gamma == 2) {
      return alpha_t(label) * t.miss *
             multiply_add(V(2), times_or_zero(d_miss, t.bce), t.miss * d_bce);
    }
    // d miss / miss is at most 1, where miss^(gamma - 1) alone would overflow.
    const V relative = unless(absolute(t.miss) < least_normal<V>(), quick_divide(d_miss, t.miss));
    return focus(t.miss, label) * multiply_add(V(gamma), times_or_zero(relative, t.bce), d_bce);
  }

  template <class V>
  TPO_INLINE V grad(V grad, V x, V label, V normalizer) const {
    const V size = slope(Terms<V>(x, label), label) * (grad * (V(1) / normalizer));
    return unless(label == V(kIgnoredLabel), where(x > V(0), size, V(0) - size));
  }
};

}  // namespace tpo::math
