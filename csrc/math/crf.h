// The forward-backward algorithm with one exponential for each tag. For tags i and j:
//
//   peak[j]      = max over i of the transitions, and N = transitions - peak
//   arrival[t,j] = log(sum_i exp(alpha[t-1,i]) * exp(N[i,j]))
//   alpha[t,j]   = arrival[t,j] + peak[j] + potential[t,j], less its maximum over j
//
// The maxima add up to the log of the sum over all paths. Backward hands each tag's probability
// back to the tags that lead to it, so it needs no second recursion in logarithms:
//
//   flow[t,j]     = probability[t,j] / exp(arrival[t,j])
//   pair[t,i,j]   = exp(alpha[t-1,i]) * exp(N[i,j]) * flow[t,j]
//
// Where a sum is so small that its terms may have underflowed, the tag is *remote*, and its column
// is worked out in logarithms instead. Its flow is then its probability, marked by a minus sign.
#pragma once

#include "jobs/sequences.h"
#include "math/primitives.h"

namespace tpo::math {

// A maximum starts here, so that a line of -inf never gives inf - inf.
template <class S>
constexpr S kLowest = sizeof(S) == 4 ? -FLT_MAX : -DBL_MAX;

// Terms under 1e-38 change no sum above e^-56 in float32, and a flow stays far from overflowing.
template <class S>
constexpr S kRemoteArrival = sizeof(S) == 4 ? -56 : -600;

// A NaN is passed over.
template <class V>
TPO_INLINE V higher(V best, V other) {
  return where(other > best, other, best);
}

// Below kRemoteArrival for a sum of 0, and without the slow logarithm of one.
template <class V>
TPO_INLINE V arrival_of(V sum) {
  return log(at_least(sum, least_normal<V>()));
}

template <class S, class V>
TPO_INLINE V flow_of(V probability, V arrival) {
  return where(arrival < V(kRemoteArrival<S>), V(0) - probability,
               probability * exp_bounded(V(0) - arrival));
}

// The share of exp(term) in exp(total), which is 0 if no path reaches either.
template <class S, class V>
TPO_INLINE V share_of(V term, S total) {
  return exp_nonpositive(term - V(total == S(-INFINITY) ? 0 : total));
}

TPO_INLINE double crf_loss(double all_paths, double label_path) {
  return label_path == -INFINITY && all_paths == all_paths ? INFINITY : all_paths - label_path;
}

// A step of a labelled path. `from` is -1 at a first step, and past the end.
template <class S>
struct LabelStep {
  S weight;
  int16_t from, to;
};

}  // namespace tpo::math
