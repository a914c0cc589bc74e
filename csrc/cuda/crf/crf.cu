// The CRF loss on CUDA, in one launch. Read math/crf.h first: it derives the recursion, and defines
// its terms.
//
// A team of threads takes a sequence, and each member a tag (sequence_team.cuh). A step is a
// product of a vector and a matrix: the team puts the vector in shared memory, and after a barrier
// each member computes its own tags' entries.
#include "cuda/crf/crf_sequence.cuh"

namespace tpo::cuda {
namespace {

// The last step that a sequence has taken.
template <class S>
struct PreviousStep {
  const S* alpha = nullptr;  // null before the first
  int label;
  S lead;
};

// Returns incoming[t,j]. At the label's tag, it also adds the step's term to `loss`.
template <class S>
__device__ __forceinline__ S arrive_at(const CrfSequence<S>& sequence,
                                       const PreviousStep<S>& previous, const S* exp_alpha, int j,
                                       bool is_label, bool is_allowed, double& loss) {
  const CrfSequences& job = sequence.job;
  const S shifted = job.shifted<S>(previous.label, j);
  const S own = previous.lead + shifted;
  const S rivals = sequence.product(exp_alpha, job.factors.by_source, j);
  auto [incoming, scaled_sum] = math::incoming_of(rivals, previous.lead, shifted);
  S log_rivals = math::log_of_scaled(rivals);

  const bool underflows = scaled_sum < math::kLeastScaledSum<S>;
  if (underflows) incoming = -INFINITY;
  if ((underflows && is_allowed) || (is_label && math::term_underflows(rivals, own))) {
    log_rivals = sequence.log_sum_over_rivals(previous.alpha, previous.label,
                                              [&](int i) { return job.shifted<S>(i, j); });
    if (underflows) incoming = math::incoming_from_logs(log_rivals, previous.lead, shifted);
  }
  // Every member computes a term, since a branch would make the warp wait for one of them anyway.
  const S term = math::loss_term(math::log_odds_against(log_rivals, own));
  if (is_label) loss += term;
  return incoming;
}

template <class S, bool HasOneTag>
__global__ void __launch_bounds__(kThreads, 2)
    crf_forward(const __grid_constant__ CrfLossJob job, const Team team) {
  const CrfSequence<S> sequence(job, team);
  S* const exp_alpha = sequence.shared_tag_array();
  __shared__ S leads[kThreads];
  PreviousStep<S> previous;
  double loss = 0;  // this thread's terms

  int next_label = sequence.label(0);
  const int64_t block_steps = sequence.max_length_in_block();
  for (int64_t t = 0; t < block_steps; ++t) {
    const int label = next_label;
    const bool is_step = label >= 0;
    sequence.prefetch_potentials(t + 2);
    S* const incoming = job.incoming<S>(sequence.position(t));
    S* const alpha = job.alpha<S>(sequence.position(t));

    TagValues<S, HasOneTag> scores{alpha};
    S best_rival = math::kLowest<S>;
    sequence.template for_each_tag_if<HasOneTag>(is_step, [&](int j) {
      const S potential = sequence.potential(t, j);
      const S bias = sequence.element(previous.alpha ? job.column_max : job.start, j);
      // It is not worth a log-sum-exp to arrive at a tag that is forbidden in any case.
      const bool is_allowed = potential > S(-INFINITY) && bias > math::kLowest<S>;
      S arrived = 0;
      if (previous.alpha)
        arrived = arrive_at(sequence, previous, exp_alpha, j, j == label, is_allowed, loss);
      store(incoming + j, arrived);
      const S score = arrived + bias + potential;
      scores.set(j, score);
      if (j != label) best_rival = math::update_max(best_rival, score);
    });
    next_label = sequence.label(t + 1);
    best_rival = team.max(best_rival);
    __syncthreads();  // every member has read the exp_alpha of the step before

    sequence.template for_each_tag_if<HasOneTag>(is_step, [&](int j) {
      const S score = scores.get(j);
      const S value = j == label ? math::lead_of(score, best_rival) : score - best_rival;
      store(alpha + j, value);
      exp_alpha[j] = j == label ? S(0) : math::scaled_exp(value);
      if (j == label) leads[team.number()] = value;
    });
    __syncthreads();
    if (is_step) previous = {alpha, label, leads[team.number()]};
  }

  if (previous.alpha && team.member() == 0) {
    const auto stop_of = [&](int i) { return sequence.element(job.stop, i); };
    const S log_rivals = sequence.log_sum_over_rivals(previous.alpha, previous.label, stop_of);
    loss += math::loss_term(
        math::log_odds_against(log_rivals, previous.lead + stop_of(previous.label)));
  }
  loss = team.sum(splat<1>(loss)).v[0];
  if (!sequence.exists) return;
  if (team.member() == 0) store(static_cast<S*>(job.losses) + sequence.index, S(loss));
  sequence.for_each_missing_step([&](int64_t t, int j) {
    store(job.incoming<S>(sequence.position(t)) + j, S(0));
    store(job.alpha<S>(sequence.position(t)) + j, S(0));
  });
}

template <class S>
void crf_loss(const CrfLossJob& job, Context& context) {
  const Team team = team_for(job);
  const auto kernel = job.tags <= team.size() ? crf_forward<S, true> : crf_forward<S, false>;
  launch(kernel, ceil_div(job.batch, team.per_block()), context, job, team);
}

}  // namespace

template <>
void run(const CrfLossJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_loss<double>(job, context);
  } else {
    crf_loss<float>(job, context);
  }
}

}  // namespace tpo::cuda
