// The CRF loss and its gradient on CUDA. Read math/crf.h first: it derives the recursions, and
// defines alpha, incoming, marginal, ratio, pair and what it means for a tag to underflow.
//
//   crf_forward      A team of threads takes a sequence, and each member a tag (sequence_team.cuh).
//                    It walks the steps upwards, and saves each step's incoming and alpha.
//   crf_backward     In the same way it walks the steps downwards, turns each step's marginals into
//                    the gradient of its potentials, and hands them back to the step before.
//   transition_sums  A thread adds up pair[t,i,j] for one i and j, over one segment, which is a
//                    range of the steps of the whole batch (jobs/sequences.h).
//
// Each recursion is one launch. A step is a product of a vector and a matrix: the team puts the
// vector in shared memory, and after a barrier each member computes its own tags' entries.
#include "cuda/common/class_index.cuh"
#include "cuda/crf/sequence_team.cuh"

namespace tpo::cuda {
namespace {

__device__ __forceinline__ int label_at(const CrfSequences& job, int64_t sequence, int64_t t) {
  const int64_t tag = load_class(job.labels, job.label_dtype, job.position(sequence, t), job.tags,
                                 /*ignore_index=*/-1);
  TPO_DEVICE_CHECK(tag >= 0, "crf_loss: label should hold a tag at each step within a length");
  return max<int64_t>(tag, 0);
}

// incoming[t,j] as an ordinary log-sum-exp, for a tag that underflows.
template <class S>
__device__ __forceinline__ S incoming_in_log_space(const CrfSequences& job,
                                                   const TeamSequence<S>& sequence, int64_t t,
                                                   int j) {
  const S* const previous_alpha = job.alpha<S>(sequence.index, t - 1);
  const auto log_term = [&](int i) {
    return load(previous_alpha + i) + sequence.matrix_entry(job.shifted.by_source, i, j);
  };
  S largest = math::kLowest<S>;
  for (int i = 0; i < sequence.tags; ++i) largest = math::update_max(largest, log_term(i));
  S sum = 0;
  for (int i = 0; i < sequence.tags; ++i) sum += math::exp_nonpositive(log_term(i) - largest);
  return largest + math::log(sum);
}

// incoming[t,j] for t > 0. `exp_alpha` is that of step t-1, and `potential` is potential[t,j].
template <class S>
__device__ __forceinline__ S compute_incoming(const CrfSequences& job,
                                              const TeamSequence<S>& sequence, const S* exp_alpha,
                                              int64_t t, int j, S potential) {
  S sum = 0;
#pragma unroll 8
  for (int i = 0; i < sequence.tags; ++i) {
    sum = math::multiply_add(exp_alpha[i], sequence.matrix_entry(job.exp_shifted.by_source, i, j),
                             sum);
  }
  const S incoming = math::incoming_from_sum(sum);
  // A tag with a potential of -inf has an alpha of -inf in any case.
  if (incoming < math::kUnderflowBound<S> && potential > S(-INFINITY)) {
    return incoming_in_log_space(job, sequence, t, j);
  }
  return incoming;
}

// Writes each step's incoming and alpha to the history, and returns the sum of every step_max.
// Every thread of the block must call it.
template <class S>
__device__ __forceinline__ double forward_recursion(const CrfLossJob& job,
                                                    const TeamSequence<S>& sequence) {
  S* const exp_alpha = sequence.shared_tag_array();
  double sum_of_step_max = 0;
  const int64_t block_steps = sequence.max_length_in_block();
  for (int64_t t = 0; t < block_steps; ++t) {
    const bool active = t < sequence.length;
    S* const alpha = job.alpha<S>(sequence.index, t);
    S thread_max = math::kLowest<S>;
    sequence.for_each_tag_if(active, [&](int j) {
      const S potential = sequence.potential(t, j);
      S incoming = 0;
      if (t > 0) incoming = compute_incoming(job, sequence, exp_alpha, t, j, potential);
      const S bias = sequence.element(t == 0 ? job.start : job.column_max, j);
      const S score = incoming + bias + potential;
      store(job.incoming<S>(sequence.index, t) + j, incoming);
      store(alpha + j, score);  // step_max is subtracted below, once it is known
      thread_max = math::update_max(thread_max, score);
    });
    const S step_max = sequence.team.max(thread_max);
    if (active) sum_of_step_max += step_max;
    __syncthreads();  // every member has read the exp_alpha of the step before
    sequence.for_each_tag_if(active, [&](int j) {
      const S normalized = load(alpha + j) - step_max;
      store(alpha + j, normalized);
      exp_alpha[j] = math::exp_nonpositive(normalized);
    });
    __syncthreads();
  }
  return sum_of_step_max;
}

// alpha[last,j] + stop[j], the logarithm of tag j's term in log_final_sum.
template <class S>
__device__ __forceinline__ S final_score(const CrfSequences& job, const TeamSequence<S>& sequence,
                                         int j) {
  return load(job.alpha<S>(sequence.index, sequence.length - 1) + j) +
         sequence.element(job.stop, j);
}

// This thread's part of score(label). Here the members of a team divide the steps, not the tags.
template <class S>
__device__ __forceinline__ double partial_label_score(const CrfLossJob& job,
                                                      const TeamSequence<S>& sequence) {
  double score = 0;
  for (int64_t t = sequence.team.member(); t < sequence.length; t += sequence.team.size()) {
    const int label = label_at(job, sequence.index, t);
    S entering;
    if (t == 0) {
      entering = sequence.element(job.start, label);
    } else {
      const int previous_label = label_at(job, sequence.index, t - 1);
      entering = sequence.element(job.transitions, previous_label * sequence.tags + label);
    }
    score += entering;
    score += sequence.potential(t, label);
    if (t == sequence.length - 1) score += sequence.element(job.stop, label);
  }
  return score;
}

template <class S>
__device__ __forceinline__ void clear_history_past_end(const CrfLossJob& job,
                                                       const TeamSequence<S>& sequence) {
  S* const end = job.incoming<S>(sequence.index, job.steps);
  S* const begin = job.incoming<S>(sequence.index, sequence.length);
  for (S* entry = begin + sequence.team.member(); entry < end; entry += sequence.team.size()) {
    store(entry, S(0));
  }
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    crf_forward(const __grid_constant__ CrfLossJob job, const Team team) {
  const TeamSequence<S> sequence{job, team};
  const double sum_of_step_max = forward_recursion(job, sequence);

  // log_final_sum is a log-sum-exp across the team. Its sum shares a reduction with score(label).
  const bool has_steps = sequence.length > 0;
  S thread_max = math::kLowest<S>;
  sequence.for_each_tag_if(has_steps, [&](int j) {
    thread_max = math::update_max(thread_max, final_score(job, sequence, j));
  });
  const S final_max = team.max(thread_max);
  S thread_sum = 0;
  sequence.for_each_tag_if(has_steps, [&](int j) {
    thread_sum += math::exp_nonpositive(final_score(job, sequence, j) - final_max);
  });
  const Pack<double, 2> totals =
      team.sum(Pack<double, 2>{thread_sum, partial_label_score(job, sequence)});

  if (!sequence.exists) return;
  clear_history_past_end(job, sequence);
  if (team.member() > 0) return;
  S loss = 0;
  if (has_steps) {
    const S final_sum = totals.v[0];
    const double label_score = totals.v[1];
    const S log_final_sum = final_max + math::log(final_sum);
    store(job.log_final_sum<S>(sequence.index), log_final_sum);
    loss = math::crf_loss(sum_of_step_max + log_final_sum, label_score);
  }
  store(static_cast<S*>(job.losses) + sequence.index, loss);
}

// What crf_backward saves for transition_sums. Both are null if the transitions need no gradient.
template <class S>
struct SavedSteps {
  S* ratios;                         // (positions, tags); unset where no transition leads in
  math::LabelTransition<S>* labels;  // (positions)
};

// Fills `labels`, which has an entry for each step. The members of a team divide the steps.
template <class S>
__device__ __forceinline__ void save_label_transitions(const CrfGradJob& job,
                                                       const TeamSequence<S>& sequence, S grad_loss,
                                                       math::LabelTransition<S>* labels) {
  constexpr int16_t kNone = math::LabelTransition<S>::kNone;
  for (int64_t t = sequence.team.member(); t < job.steps; t += sequence.team.size()) {
    math::LabelTransition<S> label{.grad_loss = grad_loss, .source = kNone, .target = kNone};
    if (t > 0 && t < sequence.length) {
      label.source = label_at(job, sequence.index, t - 1);
      label.target = label_at(job, sequence.index, t);
    }
    store(labels + t, label);
  }
}

// marginal[t-1,i], the sum over j of pair[t,i,j]. `ratios` and `incoming` are those of step t.
template <class S>
__device__ __forceinline__ S previous_marginal(const CrfGradJob& job,
                                               const TeamSequence<S>& sequence, const S* ratios,
                                               const S* incoming, int64_t t, int i) {
  const S alpha = load(job.alpha<S>(sequence.index, t - 1) + i);
  S sum = 0;
  S min_ratio = 0;
#pragma unroll 8
  for (int j = 0; j < sequence.tags; ++j) {
    const S exp_shifted = sequence.matrix_entry(job.exp_shifted.by_target, j, i);
    sum = math::multiply_add(math::at_least(ratios[j], S(0)), exp_shifted, sum);
    min_ratio = min(min_ratio, ratios[j]);
  }
  S marginal = sum * math::exp_nonpositive(alpha);

  // The clamp left out the tags that underflow, whose ratios hold their negated marginals.
  const bool any_underflows = min_ratio < 0;
  for (int j = 0; any_underflows && j < sequence.tags; ++j) {
    if (!(ratios[j] < 0)) continue;
    const S log_term = alpha + sequence.matrix_entry(job.shifted.by_target, j, i);
    marginal -= ratios[j] * math::fraction_of_sum(log_term, load(incoming + j));
  }
  return marginal;
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    crf_backward(const __grid_constant__ CrfGradJob job, const Team team,
                 const SavedSteps<S> saved) {
  const TeamSequence<S> sequence{job, team};
  const int tags = sequence.tags;
  S* const ratios = sequence.shared_tag_array();
  S* const grad_start = static_cast<S*>(job.grad_start_stop) + sequence.index * 2 * tags;
  S* const grad_stop = grad_start + tags;
  // The current step's marginals borrow the memory of grad_start, which is not written until step
  // 0. Each entry is only ever used by one thread.
  S* const marginals = grad_start;
  const S grad_loss = sequence.exists ? job.grad_loss<S>(sequence.index) : 0;
  const int64_t first_position = job.position(sequence.index, 0);
  const auto offset_of = [&](int64_t t, int j) { return (first_position + t) * tags + j; };

  // Start from the last step's marginals. All gradients of an empty sequence stay 0.
  sequence.for_each_tag_if(sequence.exists, [&](int j) {
    for (int64_t t = sequence.length; t < job.steps; ++t) {
      store_scalar(job.grad_potentials, job.dtype, offset_of(t, j), S(0));
    }
    S marginal = 0;
    if (sequence.length > 0) {
      marginal = math::fraction_of_sum(final_score(job, sequence, j),
                                       load(job.log_final_sum<S>(sequence.index)));
    }
    store(marginals + j, marginal);
    store(grad_stop + j, S(0));
  });
  if (saved.labels && sequence.exists) {
    save_label_transitions(job, sequence, grad_loss, saved.labels + first_position);
  }

  for (int64_t t = sequence.max_length_in_block() - 1; t >= 0; --t) {
    const S* const incoming = job.incoming<S>(sequence.index, t);
    sequence.for_each_tag_if(t < sequence.length, [&](int j) {
      const S marginal = load(marginals + j);
      const S one_hot = j == label_at(job, sequence.index, t);
      const S grad = grad_loss * (marginal - one_hot);
      store_scalar(job.grad_potentials, job.dtype, offset_of(t, j), grad);
      if (t == sequence.length - 1) store(grad_stop + j, grad);
      if (t == 0) {
        store(grad_start + j, grad);
      } else {
        ratios[j] = math::marginal_ratio<S>(marginal, load(incoming + j));
        if (saved.ratios) store(saved.ratios + offset_of(t, j), ratios[j]);
      }
    });
    __syncthreads();
    sequence.for_each_tag_if(t > 0 && t < sequence.length, [&](int i) {
      store(marginals + i, previous_marginal(job, sequence, ratios, incoming, t, i));
    });
    __syncthreads();
  }
}

// A thread takes one entry of job.segment_sums: the transition from i to j, in one segment. It adds
// up the segment's positions in their order.
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    transition_sums(const __grid_constant__ CrfGradJob job, const Divider tags,
                    const SavedSteps<S> saved) {
  const auto [sums_row, i] = tags(global_thread());
  const auto [segment, j] = tags(sums_row);
  if (segment >= job.segments) return;
  const S shifted = load(static_cast<const S*>(job.shifted.by_target) + j * job.padded_tags + i);
  const int64_t end = min((segment + 1) * job.segment_size, job.batch * job.steps);
  S sum = 0;
  for (int64_t position = segment * job.segment_size; position < end; ++position) {
    const math::LabelTransition<S> label = load(saved.labels + position);
    if (label.source < 0) continue;  // no transition leads into this position
    const S ratio = load(saved.ratios + position * job.tags + j);
    const S log_term = load(job.alpha_at<S>(position - 1) + i) + shifted;
    S pair;
    if (ratio < 0) {  // j underflows, and this is its negated marginal
      pair = -ratio * math::fraction_of_sum(log_term, load(job.incoming_at<S>(position) + j));
    } else {
      pair = ratio * math::exp_nonpositive(log_term);
    }
    const S one_hot = label.source == i && label.target == j;
    sum = math::multiply_add(label.grad_loss, pair - one_hot, sum);
  }
  S* const sums = static_cast<S*>(job.segment_sums) + sums_row * job.padded_tags;
  store(sums + i, sum);
  // The threads of a row share its padding.
#pragma unroll 1  // unrolling would take a division to count the iterations
  for (int64_t k = job.tags + i; k < job.padded_tags; k += job.tags) store(sums + k, S(0));
}

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  const Team team = team_for(job);
  const int64_t positions = job.batch * job.steps;
  SavedSteps<S> saved = {};
  if (job.segment_sums) {
    saved.ratios = context.scratch_for<S>(positions * job.tags);
    saved.labels = context.scratch_for<math::LabelTransition<S>>(positions);
  }
  launch(crf_backward<S>, ceil_div(job.batch, team.per_block()), context, job, team, saved);
  if (!job.segment_sums) return;
  launch_over(transition_sums<S>, job.segments * job.tags * job.tags, context, job,
              Divider(job.tags), saved);
}

}  // namespace

template <>
void run(const CrfLossJob& job, Context& context) {
  const Team team = team_for(job);
  launch(job.dtype == DType::F64 ? crf_forward<double> : crf_forward<float>,
         ceil_div(job.batch, team.per_block()), context, job, team);
}

template <>
void run(const CrfGradJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_grad<double>(job, context);
  } else {
    crf_grad<float>(job, context);
  }
}

}  // namespace tpo::cuda
