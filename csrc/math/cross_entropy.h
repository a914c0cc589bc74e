// A row's loss is W * sum(q * (lse - x)), where lse = max + log(sum(exp(x - max))). So
//
//   loss  = W * (sum(q * (max - x)) + Q * log(sum(exp(x - max))))    with Q = sum(q)
//   dx[c] = W * (Q * softmax[c] - q[c])
//
// Every term is taken relative to the maximum, so large logits cancel nothing, and the sums are
// kept up to date as that maximum rises, so one pass over the row is enough.
//
// With probabilities in place of logits, x is their logarithm, max is 0 and the sum is 1.
#pragma once

#include <cfloat>

#include "jobs/cross_entropy.h"
#include "math/label_smooth.h"

namespace tpo::math {

// The maximum starts finite, so that a run of -inf never gives inf - inf.
template <class S>
constexpr S kNoMaximum = sizeof(S) == 4 ? -FLT_MAX : -DBL_MAX;

template <class V>
struct RowSums {
  V max, exps = V(0), gaps = V(0), mass = V(0), weight = V(0);

  TPO_INLINE void raise_max(V higher) {
    exps = exps * exp_nonpositive(max - higher);
    // Halved first, because the difference of two finite maxima may overflow.
    gaps = gaps + mass * (higher * V(0.5) - max * V(0.5)) * V(2);
    max = higher;
  }

  // For a q that is the same for all classes. The caller adds it to `mass`, and drops `gaps` if it
  // is 0.
  TPO_INLINE void add_uniform(V x, V q) {
    const V below = x - max;
    exps = exps + exp_nonpositive(below);
    gaps = multiply_add(V(0) - q, below, gaps);
  }

  TPO_INLINE void add(V x, V q) {
    const V below = x - max;
    exps = exps + exp_nonpositive(below);
    gaps = gaps - times_or_zero(q, below);
    mass = mass + q;
  }

  TPO_INLINE void add_probability(V p, V q) {
    gaps = gaps - q * log(where(q == V(0), V(1), p));
    mass = mass + q;
  }

  // Both must have the same maximum.
  TPO_INLINE void add_sums(const RowSums& other) {
    exps = exps + other.exps;
    gaps = gaps + other.gaps;
    mass = mass + other.mass;
    weight = weight + other.weight;
  }

  // For scalars, with any two maxima.
  TPO_INLINE void merge(RowSums other) {
    other.max > max ? raise_max(other.max) : other.raise_max(max);
    add_sums(other);
  }

  // The share of q that a class index holds; the loops see only the smoothing under it.
  TPO_INLINE void add_class(V x, V q, V class_weight) {
    gaps = gaps + times_or_zero(q, max - x);
    mass = mass + q;
    weight = weight + times_or_zero(q, class_weight);
  }

  TPO_EITHER_SIDE
  template <class Body>
  TPO_INLINE void for_each_field(const Body& body) const {
    body(0, max), body(1, exps), body(2, gaps), body(3, mass), body(4, weight);
  }

  TPO_INLINE V loss() const { return weight * (gaps + mass * log(exps)); }
  TPO_INLINE V softmax_factor() const { return weight * mass / exps; }
};

// Both factors already hold the incoming gradient.
template <class V>
TPO_INLINE V logit_grad(V x, V q, V max, V softmax_factor, V weight) {
  return softmax_factor * exp_nonpositive(x - max) - weight * q;
}

template <class V>
TPO_INLINE V probability_grad(V p, V q, V weight) {
  return unless(q == V(0), V(0) - weight * q / p);
}

TPO_INLINE double mean_factor(double total_weight) {
  return total_weight == 0 ? 0 : 1 / total_weight;
}

// The smoothed label of a job, q = keep * label + smoothing * prior.
template <class S>
struct SoftTarget {
  S keep, smoothing;  // without a prior, smoothing is epsilon / K
  const S* prior;
  const S* weight;
  // Whether the loops can take q for a constant, and skip the weights.
  bool uniform;

  explicit SoftTarget(const CrossEntropyRows& job)
      : keep(1 - job.epsilon),
        smoothing(job.prior ? job.epsilon : job.epsilon / job.classes),
        prior(static_cast<const S*>(job.prior)),
        weight(static_cast<const S*>(job.weight)),
        uniform(job.softmax && !job.soft && (job.epsilon == 0 || (!prior && !weight))) {}

  TPO_INLINE S under(int64_t c) const { return prior ? smoothing * prior[c] : smoothing; }
};

constexpr int64_t kIgnored = -1, kBadClass = -2;

TPO_INLINE int64_t class_of(double label, int64_t classes, double ignore_index) {
  return label == ignore_index            ? kIgnored
         : is_class_index(label, classes) ? int64_t(label)
                                          : kBadClass;
}

TPO_INLINE int64_t class_of(int64_t label, int64_t classes, int64_t ignore_index) {
  return label == ignore_index ? kIgnored : uint64_t(label) < uint64_t(classes) ? label : kBadClass;
}

}  // namespace tpo::math
