// The varifocal loss is weight * bce, where bce is the binary cross entropy of a probability p
// against `target`, and weight = alpha * p^gamma * (1 - label) + target * label.
//
// The input is p itself or its logit. ProbabilityTerms and LogitTerms hide that difference. Each
// has p, bce, and the derivatives ("slopes") of bce and of p^gamma with respect to the input.
#pragma once

#include "math/formula.h"

namespace tpo::math {

template <class V>
struct ProbabilityTerms {
  // The bounds that Paddle and torch put on a probability's cross entropy and on its gradient.
  static constexpr int kMinLog = -100;
  static constexpr double kMinDenominator = 1e-12;

  V p, bce;

  TPO_INLINE ProbabilityTerms(V p, V target) : p(p) {
    if constexpr (std::is_same_v<V, float>) {
      bce = bce_by_likelier_class(p, target);
    } else {
      bce = bce_by_class(p, target);
    }
  }

  // On a GPU, each of these two logarithms takes a fraction of the instructions of a general one.
  static TPO_INLINE float bce_by_likelier_class(float p, float target) {
    const bool positive = p > 0.5f;
    const float unlikely = positive ? 1 - p : p;
    const float log_unlikely = std::fmax(log_to_half(unlikely), float{kMinLog});
    const float minus_log_likely = twice_atanh(quick_divide(unlikely, 2 - unlikely));
    const float right = positive ? target : 1 - target;
    const float wrong = positive ? 1 - target : target;
    return multiply_add(right, minus_log_likely, -wrong * log_unlikely);
  }

  static TPO_INLINE V bce_by_class(V p, V target) {
    const V complement = V(1) - p;
    // Adding what 1 - p lost in rounding makes the logarithm as accurate as log1p(-p).
    const V lost_in_rounding = (V(1) - complement) - p;
    const V of_negative = (target - V(1)) * (bounded_log(complement) + lost_in_rounding);
    return is_all_zero(target) ? of_negative : of_negative - target * bounded_log(p);
  }

  static TPO_INLINE V bounded_log(V x) {
    const auto is_zero = x == V(0);
    const V nonzero = where(is_zero, V(1), x);  // log(0) would take the CPU's slow path
    return where(is_zero, V(kMinLog), at_least(log(nonzero), V(kMinLog)));
  }

  TPO_INLINE V bce_slope(V target) const {
    return quick_divide(p - target, at_least(p * (V(1) - p), V(kMinDenominator)));
  }

  // The slope of power = p^gamma, divided by gamma.
  TPO_INLINE V power_slope(V power, double gamma) const {
    if (gamma == 2) return p;
    if (gamma == 1 || gamma == 0) return V(1);
    return unless(p == V(0), power / p);
  }
};

// Written relative to the class that the logit predicts, as math/sigmoid_focal_loss.h explains.
template <class V>
struct LogitTerms {
  V p, complement, bce;

  TPO_INLINE LogitTerms(V x, V target) {
    const auto positive = x > V(0);
    const V abs_x = absolute(x);
    const V e = exp_nonpositive(V(0) - abs_x);
    const V likely = quick_divide(V(1), V(1) + e);
    const V unlikely = e * likely;
    p = where(positive, likely, unlikely);
    complement = where(positive, unlikely, likely);
    const V wrong = where(positive, V(1) - target, target);
    bce = times_or_zero(wrong, abs_x) + log1p_unit(e);
  }

  TPO_INLINE V bce_slope(V target) const { return p * (V(1) - target) - complement * target; }
  TPO_INLINE V power_slope(V power, double) const { return power * complement; }
};

struct Varifocal : Formula<3> {
  static constexpr bool kChecksLabels = true;
  static constexpr int kLabelInput = 2;
  static constexpr bool kHasUsualCase = true;
  static constexpr bool kUnderflows = true;

  double alpha, gamma;
  bool logits;     // whether the input holds logits, and not probabilities
  bool has_label;  // if not, the label is 1 where the target is positive

  TPO_INLINE bool is_usual() const { return gamma == 2; }
  TPO_INLINE Varifocal usual() const { return {{}, alpha, /*gamma=*/2, logits, has_label}; }

  static TPO_INLINE const char* bad_label_message() {
    return "varifocal_loss: with use_sigmoid=False, input should hold probabilities from 0 to 1";
  }

  template <class V>
  TPO_INLINE auto rejects(V x, V, V) const {
    const V min_input(logits ? -INFINITY : 0);
    const V max_input(logits ? INFINITY : 1);
    return (x < min_input) | (x > max_input);
  }

  template <class V>
  TPO_INLINE V operator()(V x, V target, V label) const {
    label = label_for(target, label);
    if (logits) return loss(LogitTerms<V>(x, target), target, label);
    return loss(ProbabilityTerms<V>(x, target), target, label);
  }

  template <class V>
  TPO_INLINE V grad(V grad, V x, V target, V label) const {
    label = label_for(target, label);
    if (logits) return grad * slope(LogitTerms<V>(x, target), target, label);
    return grad * slope(ProbabilityTerms<V>(x, target), target, label);
  }

 private:
  template <class V>
  TPO_INLINE V label_for(V target, V label) const {
    return has_label ? label : where(target > V(0), V(1), V(0));
  }

  // p^gamma
  template <class V>
  TPO_INLINE V power(V p) const {
    if (gamma == 2) return p * p;
    if (gamma == 0) return V(1);
    const auto is_zero = p == V(0);
    const V nonzero = where(is_zero, V(1), p);
    return unless(is_zero, exp_nonpositive(V(gamma) * log(nonzero)));
  }

  template <class Terms, class V>
  TPO_INLINE V loss(const Terms& t, V target, V label) const {
    const V weight = multiply_add(V(alpha) * (V(1) - label), power(t.p), target * label);
    return weight * t.bce;
  }

  template <class Terms, class V>
  TPO_INLINE V slope(const Terms& t, V target, V label) const {
    const V negative_weight = V(alpha) * (V(1) - label);
    const V p_to_gamma = power(t.p);
    const V weight_slope = V(gamma) * negative_weight * t.power_slope(p_to_gamma, gamma);
    const V weight = multiply_add(negative_weight, p_to_gamma, target * label);
    return multiply_add(weight, t.bce_slope(target), times_or_zero(weight_slope, t.bce));
  }
};

}  // namespace tpo::math
