// The formulas of cross entropy for one row, with logits x and a smoothed label q.
//
// The loss is W * sum(q * (logsumexp(x) - x)). The row's weight W is sum(q * class weight), or 1
// without class weights. With Q = sum(q),
//
//   loss  = W * (sum(q * (max - x)) + Q * log(sum(exp(x - max))))
//   dx[c] = W * (Q * softmax[c] - q[c])
//
// Every term is taken relative to the maximum, so large logits cancel nothing. As in online
// softmax, the sums are corrected whenever that maximum rises, so one pass over the row is enough.
//
// With probabilities in place of logits, x is their logarithm, max is 0 and sum(exp(x)) is 1.
#pragma once

#include <cfloat>

#include "jobs/cross_entropy.h"
#include "math/label_smooth.h"

namespace tpo::math {

// The maximum starts finite, so that logits that are all -inf never give inf - inf.
template <class S>
constexpr S kInitialMax = sizeof(S) == 4 ? -FLT_MAX : -DBL_MAX;

// The sums over some or all of a row's classes. Those over separate classes can be merged, which is
// how lanes, threads and ranks share a row.
template <class V>
struct RowSums {
  V max;
  V exps = V(0);    // sum(exp(x - max))
  V gaps = V(0);    // sum(q * (max - x))
  V mass = V(0);    // Q = sum(q)
  V weight = V(0);  // W = sum(q * class weight)

  // Finite sums whose loss is 0.
  static TPO_INLINE RowSums of_ignored_row() { return {.max = V(0), .exps = V(1)}; }

  TPO_INLINE void raise_max(V higher) {
    exps = exps * exp_nonpositive(max - higher);
    // Halved first, because the difference of two finite maxima may overflow.
    gaps = gaps + mass * (higher * V(0.5) - max * V(0.5)) * V(2);
    max = higher;
  }

  // Adds a class whose logit is at most `max`. The caller adds to `weight`.
  TPO_INLINE void add(V x, V q) {
    const V shifted = x - max;
    exps = exps + exp_nonpositive(shifted);
    gaps = gaps - times_or_zero(q, shifted);
    mass = mass + q;
  }

  // A faster add() for a q that is the same for all classes. Afterwards the caller sets `mass`, and
  // discards `gaps` if q is 0, because 0 * -inf may have made it NaN.
  TPO_INLINE void add_uniform(V x, V q) {
    const V shifted = x - max;
    exps = exps + exp_nonpositive(shifted);
    gaps = multiply_add(V(0) - q, shifted, gaps);
  }

  TPO_INLINE void add_probability(V p, V q) {
    gaps = gaps - q * log(where(q == V(0), V(1), p));
    mass = mass + q;
  }

  // With a class index for a label, the loops over classes take only the smoothing for q. This adds
  // the rest of q, which lies on the label's class.
  TPO_INLINE void add_label_class(V x, V confidence, V class_weight) {
    gaps = gaps + times_or_zero(confidence, max - x);
    mass = mass + confidence;
    weight = weight + times_or_zero(confidence, class_weight);
  }

  // Both must have the same maximum.
  TPO_INLINE void add_sums(const RowSums& other) {
    exps = exps + other.exps;
    gaps = gaps + other.gaps;
    mass = mass + other.mass;
    weight = weight + other.weight;
  }

  // The maxima may differ. Only for scalars.
  TPO_INLINE void merge(RowSums other) {
    if (other.max > max) {
      raise_max(other.max);
    } else {
      other.raise_max(max);
    }
    add_sums(other);
  }

  // Calls body(number, value). Python reads CrossEntropyShardJob::row_sums in this order.
  TPO_EITHER_SIDE
  template <class Body>
  TPO_INLINE void for_each_field(const Body& body) const {
    body(0, max);
    body(1, exps);
    body(2, gaps);
    body(3, mass);
    body(4, weight);
  }

  TPO_INLINE V loss() const { return weight * (gaps + mass * log(exps)); }

  // Multiplied by exp(x - max), this gives the gradient's term W * Q * softmax.
  TPO_INLINE V softmax_factor() const { return weight * mass / exps; }
};

// In these two, `softmax_factor` and `weight` have been multiplied by the incoming gradient.
template <class V>
TPO_INLINE V logit_grad(V x, V q, V max, V softmax_factor, V weight) {
  return softmax_factor * exp_nonpositive(x - max) - weight * q;
}

template <class V>
TPO_INLINE V probability_grad(V p, V q, V weight) {
  return unless(q == V(0), V(0) - weight * q / p);
}

// A mean over rows that are all ignored is 0.
TPO_INLINE double mean_factor(double total_weight) {
  return total_weight == 0 ? 0 : 1 / total_weight;
}

// What turns a job's label into q = confidence * label + smoothing * prior.
template <class S>
struct SoftTarget {
  S confidence;     // 1 - epsilon
  S smoothing;      // epsilon, divided by the number of classes if there is no prior
  const S* prior;   // or null
  const S* weight;  // of each class, or null
  bool uniform;     // whether the loops can take q for a constant, and skip the weights

  explicit SoftTarget(const CrossEntropyRows& job)
      : confidence(1 - job.epsilon),
        smoothing(job.prior ? job.epsilon : job.epsilon / job.classes),
        prior(static_cast<const S*>(job.prior)),
        weight(static_cast<const S*>(job.weight)),
        uniform(job.softmax && !job.soft && (job.epsilon == 0 || (!prior && !weight))) {}

  // The part of q[c] that does not depend on the label.
  TPO_INLINE S smoothing_of(int64_t c) const { return prior ? smoothing * prior[c] : smoothing; }
};

// What class_of() returns in place of a class. Both are negative, so `>= 0` tests for a class.
constexpr int64_t kIgnored = -1;
constexpr int64_t kBadClass = -2;

TPO_INLINE int64_t class_of(double label, int64_t classes, double ignore_index) {
  if (label == ignore_index) return kIgnored;
  return is_class_index(label, classes) ? int64_t(label) : kBadClass;
}

TPO_INLINE int64_t class_of(int64_t label, int64_t classes, int64_t ignore_index) {
  if (label == ignore_index) return kIgnored;
  return uint64_t(label) < uint64_t(classes) ? label : kBadClass;
}

}  // namespace tpo::math
