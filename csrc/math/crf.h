// The linear-chain CRF: its loss and gradient, and the formulas that both devices use for them.
// S is float or double, and V is S or a SIMD vector of it. Below, t is a step; i and j are tags.
//
// potential[t,j] is the network's score for tag j at step t, also known as an emission. A path y
// gives each step a tag, and the label is the true path. Viterbi finds the path with the best
// score, and the loss compares the label with all paths:
//
//   score(y) = start[y[0]] + sum_t potential[t,y[t]] + stop[y[last]]
//              + sum_{t>0} transition[y[t-1],y[t]]
//   loss     = log(Z) - score(label), where Z = sum_y exp(score(y))
//
// FORWARD. Let alpha[t,j] be the log of the summed exp(score) of the partial paths that end in tag
// j at step t, less the largest such value of that step. The usual recursion is a log-sum-exp over
// i of alpha[t-1,i] + transition[i,j], with an exponential for each pair of tags. Here the two
// terms are exponentiated apart, so that a step is a product of a vector and a matrix, with one
// exponential for each tag. Each term has had its maximum subtracted, so that neither overflows:
//
//   column_max[j] = max_i transition[i,j]
//   shifted[i,j]  = transition[i,j] - column_max[j]
//
//   incoming[t,j] = log(sum_i exp(alpha[t-1,i]) * exp(shifted[i,j]))
//   alpha[t,j]    = incoming[t,j] + column_max[j] + potential[t,j] - step_max[t]
//   alpha[0,j]    = start[j] + potential[0,j] - step_max[0]
//
// where step_max[t] is the number that makes the largest alpha[t,j] zero. What was subtracted is
// added back at the end:
//
//   log_final_sum = log(sum_j exp(alpha[last,j] + stop[j]))
//   log(Z)        = sum_t step_max[t] + log_final_sum
//
// BACKWARD. The derivative of log(Z) by any one score is the probability that a path uses it. So
//
//   d loss / d potential[t,j]  = marginal[t,j] - (1 if the label has j at step t)
//   d loss / d transition[i,j] = sum_t pair[t,i,j] - (how often the label goes from i to j)
//
// with marginal[t,j] = P(y[t] = j) and pair[t,i,j] = P(y[t-1] = i and y[t] = j). The gradients of
// start and stop are those of the first and the last step's potentials.
//
// Given y[t] = j, the later steps say nothing more about y[t-1]. Its probability of being i is just
// term i's fraction of the sum in incoming[t,j]. So each tag's marginal is handed back to the tags
// that lead to it, and no second recursion in logarithms (the usual beta) is needed:
//
//   marginal[last,j] = exp(alpha[last,j] + stop[j] - log_final_sum)
//   ratio[t,j]       = marginal[t,j] / exp(incoming[t,j])
//   pair[t,i,j]      = exp(alpha[t-1,i]) * exp(shifted[i,j]) * ratio[t,j]
//   marginal[t-1,i]  = sum_j pair[t,i,j], which is again a product of a vector and a matrix
//
// UNDERFLOW. If the likely tags of step t-1 all have very low transitions into j, the terms of
// incoming[t,j] may underflow, and yet a large potential can make j matter. Tag j is said to
// *underflow* at step t if incoming[t,j] < kUnderflowBound. That tag alone is computed in
// logarithms: forward by an ordinary log-sum-exp, and backward by
//
//   pair[t,i,j] = marginal[t,j] * exp(alpha[t-1,i] + shifted[i,j] - incoming[t,j])
//
// Its ratio could overflow and is not needed, so ratio[t,j] stores -marginal[t,j] instead. A true
// ratio is never negative. The matrix product thus leaves these tags out by clamping at 0, and the
// slow path finds them by their sign.
#pragma once

#include "jobs/sequences.h"
#include "math/primitives.h"

namespace tpo::math {

// A maximum that will be subtracted starts here, so that scores of all -inf never give inf - inf.
template <class S>
constexpr S kLowest = sizeof(S) == 4 ? -FLT_MAX : -DBL_MAX;

// In float32, the terms that underflow (below 1e-38) change no sum above e^-56, and a ratio of up
// to e^56 stays far from overflowing. In float64 the same holds for e^-600.
template <class S>
constexpr S kUnderflowBound = sizeof(S) == 4 ? -56 : -600;

// Takes one more value into a running maximum. A NaN is ignored.
template <class V>
TPO_INLINE V update_max(V so_far, V value) {
  return where(value > so_far, value, so_far);
}

// column_max[j], from the largest transition into j. A column of all -inf is shifted by 0, since
// -inf - -inf would be NaN.
template <class S>
TPO_INLINE S column_shift(S largest) {
  return largest == S(-INFINITY) ? 0 : largest;
}

// incoming[t,j], from its sum. The clamp avoids the slow logarithm of 0, and still leaves the
// result below kUnderflowBound.
template <class V>
TPO_INLINE V incoming_from_sum(V sum) {
  return log(at_least(sum, least_normal<V>()));
}

// ratio[t,j], or -marginal[t,j] for a tag that underflows.
template <class S, class V>
TPO_INLINE V marginal_ratio(V marginal, V incoming) {
  return where(incoming < V(kUnderflowBound<S>), V(0) - marginal,
               marginal * exp_bounded(V(0) - incoming));
}

// exp(log_term) / exp(log_sum), for a term of that sum. It is 0 if no path reaches either.
template <class S, class V>
TPO_INLINE V fraction_of_sum(V log_term, S log_sum) {
  return exp_nonpositive(log_term - V(log_sum == S(-INFINITY) ? 0 : log_sum));
}

// A forbidden label has an infinite loss, even where all paths are forbidden and the difference
// would be NaN. A log_z that is itself NaN still gives NaN.
TPO_INLINE double crf_loss(double log_z, double label_score) {
  const bool log_z_is_number = log_z == log_z;
  if (label_score == -INFINITY && log_z_is_number) return INFINITY;
  return log_z - label_score;
}

// The transition that the label takes into one step, for the gradient of the transitions.
template <class S>
struct LabelTransition {
  static constexpr int16_t kNone = -1;  // both tags, at a first step and past a sequence's end

  S grad_loss;  // of the step's sequence
  int16_t source, target;
};

}  // namespace tpo::math
