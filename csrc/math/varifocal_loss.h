// The loss is weight * bce, with weight = alpha * p^gamma * (1 - label) + target * label.
#pragma once

#include "math/primitives.h"

namespace tpo::math {

// A probability's cross entropy, as Paddle and torch bound it.
template <class V>
struct ProbabilityTerms {
  V p, bce;

  TPO_INLINE ProbabilityTerms(V p, V target) : p(p) {
    const V rest = V(1) - p, lost_in_rounding = (V(1) - rest) - p;
    bce = (target - V(1)) * (bounded_log(rest) + lost_in_rounding);
    if (!is_all_zero(target)) bce = bce - target * bounded_log(p);
  }

  static TPO_INLINE V bounded_log(V x) {
    const auto is_zero = x == V(0);
    return where(is_zero, V(-100), at_least(log(where(is_zero, V(1), x)), V(-100)));
  }

  TPO_INLINE V bce_slope(V target) const {
    return quick_divide(p - target, at_least(p * (V(1) - p), V(1e-12)));
  }

  // The slope of p^gamma, over gamma.
  TPO_INLINE V power_slope(V power, double gamma) const {
    if (gamma == 2) return p;
    if (gamma == 1 || gamma == 0) return V(1);
    return unless(p == V(0), power / p);
  }
};

// The same for a logit, written from the side that it favours, as in focal loss.
template <class V>
struct LogitTerms {
  V p, rest, bce;

  TPO_INLINE LogitTerms(V x, V target) {
    const auto positive = x > V(0);
    const V size = absolute(x), e = exp_nonpositive(V(0) - size);
    const V likely = quick_divide(V(1), V(1) + e), unlikely = e * likely;
    p = where(positive, likely, unlikely);
    rest = where(positive, unlikely, likely);
    bce = times_or_zero(where(positive, V(1) - target, target), size) + log1p_unit(e);
  }

  TPO_INLINE V bce_slope(V target) const { return p * (V(1) - target) - rest * target; }
  TPO_INLINE V power_slope(V power, double) const { return power * rest; }
};

struct Varifocal : Formula<3> {
  static constexpr bool kChecksLabels = true;
  static constexpr int kLabel = 2;
  static constexpr bool kHasUsualCase = true;

  double alpha, gamma;
  bool logits, has_label;

  TPO_INLINE bool is_usual() const { return gamma == 2; }
  TPO_INLINE Varifocal usual() const { return {{}, alpha, 2, logits, has_label}; }

  static TPO_INLINE const char* bad_label_message() {
    return "varifocal_loss: with use_sigmoid=False, input should hold probabilities from 0 to 1";
  }

  template <class V>
  TPO_INLINE auto rejects(V x, V, V) const {
    return (x < V(logits ? -INFINITY : 0)) | (x > V(logits ? INFINITY : 1));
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

  template <class V>
  TPO_INLINE V power(V p) const {
    if (gamma == 2) return p * p;
    if (gamma == 0) return V(1);
    const auto is_zero = p == V(0);
    return unless(is_zero, exp_nonpositive(V(gamma) * log(where(is_zero, V(1), p))));
  }

  template <class Terms, class V>
  TPO_INLINE V loss(const Terms& t, V target, V label) const {
    return multiply_add(V(alpha) * (V(1) - label), power(t.p), target * label) * t.bce;
  }

  template <class Terms, class V>
  TPO_INLINE V slope(const Terms& t, V target, V label) const {
    const V negative = V(alpha) * (V(1) - label), focus = power(t.p);
    const V weight_slope = V(gamma) * negative * t.power_slope(focus, gamma);
    return multiply_add(multiply_add(negative, focus, target * label), t.bce_slope(target),
                        times_or_zero(weight_slope, t.bce));
  }
};

}  // namespace tpo::math
