// The linear-chain CRF: its loss and gradient, and the formulas that both devices use for them.
// S is float or double, and V is S or a SIMD vector of it. Below, t is a step; i and j are tags.
//
// potential[t,j] is the network's score for tag j at step t, also known as an emission. A path
// gives each step a tag, and the label y is the true path. Viterbi finds the path with the best
// score, and the loss compares the label with all paths:
//
//   score(y) = start[y[0]] + sum_t potential[t,y[t]] + stop[y[last]]
//              + sum_{t>0} transition[y[t-1],y[t]]
//   loss     = log(Z) - score(y), where Z is the sum of exp(score) over all paths
//
// In a trained model the label is far ahead, and that difference would lose every digit. So each
// step keeps the label's tag apart from the other tags, which are called its *rivals*.
//
// FORWARD. Let alpha[t,j] be the log of the summed exp(score) of the partial paths that end in tag
// j at step t, less the largest such value among the rivals. The label's own alpha is its *lead*.
// The usual recursion is a log-sum-exp over i of alpha[t-1,i] + transition[i,j], with an
// exponential for each pair of tags. Here the rivals' two terms are exponentiated apart, so that a
// step is a product of a vector and a matrix. With lead and rivals those of step t-1:
//
//   shifted[i,j]  = transition[i,j] - column_max[j], where column_max[j] = max_i transition[i,j]
//   rivals[t,j]   = the sum over the rivals i of exp(alpha[t-1,i]) * exp(shifted[i,j])
//   own[t,j]      = lead + shifted[y[t-1],j]
//   incoming[t,j] = level + log(rivals[t,j] + exp(own[t,j])), where level = -max(lead, 0)
//   alpha[t,j]    = incoming[t,j] + column_max[j] + potential[t,j], less the rivals' largest
//
// At step 0, start[j] replaces the first two terms of alpha. The level keeps `incoming` small.
//
// The label's probability is the product, from the last step back, of P(y[t-1] given y[t]). So the
// loss is a sum of terms that are never negative, and that are accurate however small they are:
//
//   loss = sum_{t>0} log(1 + rivals[t,y[t]] / exp(own[t,y[t]]))
//
// One more such term ends the sum, with stop[i] in the place of shifted[i,j].
//
// BACKWARD. The derivative of log(Z) by any one score is the probability that a path uses it. So
//
//   d loss / d potential[t,j]  = marginal[t,j] - (1 if the label has j at step t)
//   d loss / d transition[i,j] = sum_t pair[t,i,j] - (how often the label goes from i to j)
//
// where marginal[t,j] is the probability of tag j at step t, and pair[t,i,j] that of i at step t-1
// and then j. The gradients of start and stop are those of the first and the last potentials.
//
// Given j at step t, the later steps say nothing more about step t-1. The probability of i there is
// just term i's fraction of the sum in incoming[t,j]. So each tag's marginal is handed back to the
// tags that lead to it, and no second recursion in logarithms (the usual beta) is needed:
//
//   marginal[last,j] = the softmax over j of alpha[last,j] + stop[j]
//   pair[t,i,j]      = marginal[t,j] * exp(level + alpha[t-1,i] + shifted[i,j] - incoming[t,j])
//   marginal[t-1,i]  = sum_j pair[t,i,j]
//
// For the rivals i, that is again a product of a vector and a matrix:
//
//   ratio[t,j]  = marginal[t,j] * exp(level - incoming[t,j])
//   pair[t,i,j] = exp(alpha[t-1,i]) * exp(shifted[i,j]) * ratio[t,j]
//
// Each step's marginals are divided by their sum, since rounding would let that drift from 1.
//
// UNDERFLOW. Both exponentials of the forward product are multiplied by kScale, which spends the
// unused upper half of the exponent's range on small terms. The *factors* are the matrix so scaled.
// If a tag's sum still underflows, a large potential may yet make it matter, so that tag is
// computed by an ordinary log-sum-exp.
//
// In the backward, a tag is *remote* if its ratio could overflow. Its pairs come from the first
// formula, and ratio[t,j] stores -marginal[t,j], by whose sign they are found. That number may stay
// in the matrix products, where it is e^40 times smaller than the true ratio.
#pragma once

#include "jobs/sequences.h"
#include "math/primitives.h"

namespace tpo::math {

// A maximum that will be subtracted starts here, so that scores of all -inf never give inf - inf.
template <class S>
constexpr S kLowest = sizeof(S) == 4 ? -FLT_MAX : -DBL_MAX;

// A sum of 4,096 products of two scaled numbers stays below 2^124.
constexpr float kScale = 0x1p56f;
constexpr float kRootOfScale = 0x1p28f;
constexpr float kScaledOne = kScale * kScale;  // 1, as such a product

// A scaled sum underflows if it is below this, which in float32 stands for e^-104. The terms that
// were too small to be stored are 2^32 times smaller still.
template <class S>
constexpr S kLeastScaledSum = sizeof(S) == 4 ? 0x1p-38 : 0x1p-900;

// Takes one more value into a running maximum. A NaN is ignored.
template <class V>
TPO_INLINE V update_max(V so_far, V value) {
  return where(value > so_far, value, so_far);
}

// kScale * exp(x), for x <= 0. Adding log(kScale) to x would round it.
template <class V>
TPO_INLINE V scaled_exp(V x) {
  const V root = exp_nonpositive(x * V(0.5)) * V(kRootOfScale);
  return root * root;
}

// log(sum / kScaledOne), where the quotient itself may be too small to be stored.
template <class V>
TPO_INLINE V log_of_scaled(V sum) {
  constexpr int kBits = 112;  // of kScaledOne
  sum = at_least(sum, least_normal<V>());
  if constexpr (is_scalar<V>) {
    // Subtracting from the logarithm of a large sum would round it.
    const bool is_small = sum < kScale;
    return log(is_small ? sum : sum * V(1 / kScaledOne)) - (is_small ? V(kBits * M_LN2) : V(0));
  } else {
    return multiply_add(sum, V(0), Elementary<V>::log_of_normal(sum, -kBits));  // keeps a NaN
  }
}

// The label's alpha. It stays finite if no rival is possible, so that -inf can still be added.
template <class S>
TPO_INLINE S lead_of(S label_score, S best_rival_score) {
  if (label_score == S(INFINITY)) return NAN;  // as an infinite rival gives
  return at_most(label_score - best_rival_score, -kLowest<S>);
}

template <class S>
TPO_INLINE S level_of(S lead) {
  return -at_least(lead, S(0));
}

// level + own[t,j], from shifted[y[t-1],j]. Spelled so, a large lead rounds nothing.
template <class S, class V>
TPO_INLINE V levelled_own(S lead, V shifted) {
  return V(at_most(lead, S(0))) + shifted;
}

// incoming[t,j], and the scaled sum whose logarithm it took.
template <class V>
struct Incoming {
  V value, scaled_sum;
};

template <class S, class V>
TPO_INLINE Incoming<V> incoming_of(V scaled_rivals, S lead, V shifted) {
  // Where exp(own) is above 1, the sum is divided by it.
  const V own = V(lead) + shifted;
  const auto divides = own > V(0);
  const V root = exp_nonpositive(absolute(own) * V(-0.5));
  const V scaled_root = root * V(kScale);
  const V sum = where(divides, multiply_add(scaled_rivals * root, root, V(kScaledOne)),
                      multiply_add(scaled_root, scaled_root, scaled_rivals));
  const V offset = where(divides, levelled_own(lead, shifted), V(level_of(lead)));
  return {offset + log_of_scaled(sum), sum};
}

// incoming[t,j] for a tag that underflows.
template <class S, class V>
TPO_INLINE V incoming_from_logs(V log_rivals, S lead, V shifted) {
  const V rivals = V(level_of(lead)) + log_rivals;
  const V own = levelled_own(lead, shifted);
  const V larger = where(rivals < own, own, rivals);
  const V sum = larger + log1p_unit(exp_nonpositive(V(0) - absolute(rivals - own)));
  return where(larger == V(-INFINITY), larger, sum);
}

// Whether a loss term needs the exact logarithm of the rivals' sum.
template <class S>
TPO_INLINE bool term_underflows(S scaled_rivals, S own) {
  return scaled_rivals < kLeastScaledSum<S> && !(own > 0);
}

// log(rivals / exp(own)). A forbidden label gives inf, even where no rival is possible either.
template <class S>
TPO_INLINE S log_odds_against(S log_rivals, S own) {
  const bool is_number = log_rivals == log_rivals;
  return own == S(-INFINITY) && is_number ? S(INFINITY) : log_rivals - own;
}

// One term of the loss.
template <class V>
TPO_INLINE V loss_term(V log_odds) {
  return at_least(log_odds, V(0)) + log1p_unit(exp_nonpositive(V(0) - absolute(log_odds)));
}

// ratio[t,j], or -marginal[t,j] for a remote tag. `rivals_marginal` is that of all rivals at step
// t, and so the size of the step's gradient. A remote tag that is lost in its rounding gets 0.
template <class S, class V>
TPO_INLINE V marginal_ratio(V marginal, S rivals_marginal, S lead, V incoming) {
  constexpr S kLargestLog = 40;
  constexpr S kNegligibleShare = sizeof(S) == 4 ? 0x1p-36 : 0x1p-65;
  const V log_ratio = V(level_of(lead)) - incoming;
  const V if_remote = unless(marginal < V(rivals_marginal * kNegligibleShare), V(0) - marginal);
  return where(log_ratio > V(kLargestLog), if_remote, marginal * exp_bounded(log_ratio));
}

// exp(log_term) as a fraction of exp(incoming), for a term of that sum. It is 0 for a term of -inf.
template <class S, class V>
TPO_INLINE V fraction_of_incoming(V log_term, V incoming) {
  return exp_nonpositive(at_most(log_term - at_least(incoming, V(kLowest<S>)), V(0)));
}

// sum * exp(shifted), from a factor. A sum of no pairs gives 0 even if the factor is NaN.
template <class V>
TPO_INLINE V times_factor(V sum, V factor) {
  return times_or_zero(sum, factor * V(1 / kScale));
}

// The transition into one step of a sequence, as the gradient of the transitions needs it.
template <class S>
struct Arrival {
  static constexpr int kNone = -1;  // the source at a first step, and where there is no step

  int64_t previous;  // the position of the step before
  S weight;          // of its pairs: the gradient of the loss, over the sum of the pairs
  int source;        // the label's tag at the step before

  // pair[t,i,j] / marginal[t,j], for a rival i. `position` is that of step t.
  TPO_INLINE S rival_fraction(const CrfSequences& job, int64_t position, int i, int j) const {
    const S* const alpha = job.alpha<S>(previous);
    const S log_term = level_of(alpha[source]) + alpha[i] + job.shifted<S>(i, j);
    return fraction_of_incoming<S>(log_term, job.incoming<S>(position)[j]);
  }
};

// What divides some probabilities by their sum. If no path is possible, they stay 0.
template <class V>
TPO_INLINE V normalizer(V sum) {
  return unless(sum == V(0), V(1) / sum);
}

// probability - 1, without the cancellation near 1. `others` is the probability of all else.
template <class V>
TPO_INLINE V less_one(V probability, V others) {
  return where(probability > V(0.5), V(0) - others, probability - V(1));
}

}  // namespace tpo::math
