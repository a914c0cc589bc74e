// The focal loss of a logit x is alpha_t * miss^gamma * bce / normalizer. Here bce is the binary
// cross entropy, and miss = 1 - p_t is the probability that the prediction misses the label.
//
// The logit predicts the positive class if x > 0, and otherwise the negative one. Everything is
// written relative to that predicted class, in terms of e = exp(-|x|), so that nothing overflows
// and nothing near 0 is a difference of numbers near 1. With s the sign of x:
//
//   right    = the label's weight on the predicted class: label or 1 - label
//   wrong    = its weight on the other class
//   likely   = 1 / (1 + e), the probability of the predicted class
//   unlikely = e * likely, the probability of the other class
//   miss     = likely * wrong + unlikely * right
//   bce      = wrong * |x| + log1p(e)
//
//   d miss / dx = s * likely * unlikely * (wrong - right)
//   d bce / dx  = s * (likely * wrong - unlikely * right)
#pragma once

#include "math/formula.h"
#include "math/sigmoid.h"

namespace tpo::math {

struct SigmoidFocal : Formula<3> {
  static constexpr int kLabelInput = 1;
  static constexpr int kScalarInput = 2;
  static constexpr bool kHasUsualCase = true;
  static constexpr bool kUnderflows = true;
  static constexpr int kIgnoredLabel = -100;

  double alpha, gamma;
  bool odd_gamma = std::fmod(gamma, 2) == 1;

  TPO_INLINE bool is_usual() const { return gamma == 2; }
  TPO_INLINE SigmoidFocal usual() const { return {{}, alpha, /*gamma=*/2, /*odd_gamma=*/false}; }

  template <class V>
  struct Terms {
    V wrong, right, likely, unlikely, miss, bce;

    TPO_INLINE Terms(V x, V label) {
      const auto positive = x > V(0);
      const V abs_x = absolute(x);
      const V e = exp_nonpositive(V(0) - abs_x);
      const V complement = V(1) - label;
      wrong = where(positive, complement, label);
      right = where(positive, label, complement);
      likely = quick_divide(V(1), V(1) + e);
      unlikely = e * likely;
      miss = multiply_add(likely, wrong, unlikely * right);
      bce = times_or_zero(wrong, abs_x) + log1p_unit(e);
    }
  };

  // alpha for a label of 1, and 1 - alpha for a label of 0. A negative alpha turns both into 1.
  template <class V>
  TPO_INLINE V alpha_t(V label) const {
    return multiply_add(V(alpha < 0 ? 0 : 2 * alpha - 1), label, V(alpha < 0 ? 1 : 1 - alpha));
  }

  // alpha_t * miss^gamma
  template <class V>
  TPO_INLINE V focal_weight(V miss, V label) const {
    const V balance = alpha_t(label);
    if (gamma == 2) return balance * (miss * miss);
    if (gamma == 0) return balance;
    if (gamma == 1) return balance * miss;
    // A label outside [0, 1], even by a rounding error, can make `miss` negative or above 1.
    const V power = exp_of_any(V(gamma) * log(absolute(miss)));
    return balance * (odd_gamma ? where(miss < V(0), V(0) - power, power) : power);
  }

  // It multiplies by the reciprocal of the normalizer, which a GPU thread then computes only once.
  template <class V>
  TPO_INLINE V operator()(V x, V label, V normalizer) const {
    const Terms<V> t(x, label);
    const V loss = focal_weight(t.miss, label) * t.bce * (V(1) / normalizer);
    return unless(label == V(kIgnoredLabel), loss);
  }

  // The derivative of the loss, without the factor s and the normalizer.
  template <class V>
  TPO_INLINE V slope(const Terms<V>& t, V label) const {
    const V d_miss = t.likely * t.unlikely * (t.wrong - t.right);
    const V d_bce = t.likely * t.wrong - t.unlikely * t.right;
    if (gamma == 2) {
      return alpha_t(label) * t.miss *
             multiply_add(V(2), times_or_zero(d_miss, t.bce), t.miss * d_bce);
    }
    // d miss / miss is at most 1, where miss^(gamma - 1) alone would overflow.
    const V d_log_miss = unless(absolute(t.miss) < least_normal<V>(), quick_divide(d_miss, t.miss));
    return focal_weight(t.miss, label) *
           multiply_add(V(gamma), times_or_zero(d_log_miss, t.bce), d_bce);
  }

  template <class V>
  TPO_INLINE V grad(V grad, V x, V label, V normalizer) const {
    const V by_abs_x = slope(Terms<V>(x, label), label) * (grad * (V(1) / normalizer));
    const V by_x = where(x > V(0), by_abs_x, V(0) - by_abs_x);
    return unless(label == V(kIgnoredLabel), by_x);
  }
};

}  // namespace tpo::math
