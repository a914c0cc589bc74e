// One launch runs each whole recursion. math/crf.h has the formulas.
#include "cuda/common/class_index.cuh"
#include "cuda/crf/sequence_team.cuh"

namespace tpo::cuda {
namespace {

__device__ __forceinline__ int label_at(const CrfChains& job, int64_t b, int64_t t) {
  const int64_t tag = load_class(job.labels, job.label_dtype, b * job.steps + t, job.tags, -1);
  TPO_DEVICE_CHECK(tag >= 0, "crf_loss: label should hold a tag at each step within a length");
  return max<int64_t>(tag, 0);
}

// The arrival at a remote tag.
template <class S>
__device__ __forceinline__ S exact_arrival(const CrfChains& job, const ChainTeam<S>& own,
                                           const S* alpha, int j) {
  const auto term = [&](int i) {
    return load(alpha + i) + own.entry(job.transitions.by_from, i, j);
  };
  S top = math::kLowest<S>, sum = 0;
  for (int i = 0; i < own.tags; ++i) top = math::higher(top, term(i));
  for (int i = 0; i < own.tags; ++i) sum += math::exp_nonpositive(term(i) - top);
  return top + math::log(sum);
}

// This thread's share of the label's score.
template <class S>
__device__ __forceinline__ double label_score(const CrfLossJob& job, const ChainTeam<S>& own) {
  double score = 0;
  for (int64_t t = own.team.member(); t < own.length; t += own.team.size()) {
    const int tag = label_at(job, own.b, t);
    score += t ? own.at(job.given_transitions, label_at(job, own.b, t - 1) * own.tags + tag)
               : own.at(job.start, tag);
    score += own.potential(t, tag);
    if (t == own.length - 1) score += own.at(job.stop, tag);
  }
  return score;
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    crf_forward(const __grid_constant__ CrfLossJob job, const Team team) {
  const ChainTeam<S> own{job, team};
  S* const weights = own.line();
  double all_paths = 0;
  for (int64_t t = 0, end = own.longest(); t < end; ++t) {
    S* const alpha = job.alphas<S>(own.b, t);
    S top = math::kLowest<S>;
    own.for_tags(t < own.length, [&](int j) {
      const S potential = own.potential(t, j);
      S arrival = 0;
      if (t > 0) {
        S sum = 0;
#pragma unroll 8
        for (int i = 0; i < own.tags; ++i) {
          sum = math::multiply_add(weights[i], own.entry(job.factors.by_from, i, j), sum);
        }
        arrival = math::arrival_of(sum);
        if (arrival < math::kRemoteArrival<S> && potential > S(-INFINITY)) {
          arrival = exact_arrival(job, own, job.alphas<S>(own.b, t - 1), j);
        }
      }
      const S score = arrival + own.at(t ? job.peaks : job.start, j) + potential;
      store(job.arrivals<S>(own.b, t) + j, arrival), store(alpha + j, score);
      top = math::higher(top, score);
    });
    top = team.max(top);
    if (t < own.length) all_paths += top;
    __syncthreads();
    own.for_tags(t < own.length, [&](int j) {
      const S score = load(alpha + j) - top;
      store(alpha + j, score);
      weights[j] = math::exp_nonpositive(score);
    });
    __syncthreads();
  }

  const auto last = [&](int j) {
    return load(job.alphas<S>(own.b, own.length - 1) + j) + own.at(job.stop, j);
  };
  S top = math::kLowest<S>, sum = 0;
  own.for_tags(own.length > 0, [&](int j) { top = math::higher(top, last(j)); });
  top = team.max(top);
  own.for_tags(own.length > 0, [&](int j) { sum += math::exp_nonpositive(last(j) - top); });
  const Pack<double, 2> totals = team.sum(Pack<double, 2>{sum, label_score(job, own)});
  if (!own.exists) return;
  S* const end = job.arrivals<S>(own.b, job.steps);
  for (S* to = job.arrivals<S>(own.b, own.length) + team.member(); to < end; to += team.size()) {
    store(to, S(0));
  }
  if (team.member() > 0) return;
  S loss = 0;
  if (own.length > 0) {
    const S closing = top + math::log(S(totals.v[0]));
    store(job.closing<S>(own.b), closing);
    loss = math::crf_loss(all_paths + closing, totals.v[1]);
  }
  store(static_cast<S*>(job.losses) + own.b, loss);
}

// For each step of the batch. Both are null if the transitions need no gradient.
template <class S>
struct Pairs {
  S* flows;
  math::LabelStep<S>* labels;
};

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    crf_backward(const __grid_constant__ CrfGradJob job, const Team team, const Pairs<S> pairs) {
  const ChainTeam<S> own{job, team};
  S* const flows = own.line();
  // The line for the gradient of `start` holds the probabilities until step 0.
  S* const probability = static_cast<S*>(job.ends) + own.b * 2 * own.tags;
  S* const grad_stop = probability + own.tags;
  const S weight = own.exists ? own.at(job.weights, own.b) : 0;
  const int64_t first_row = own.b * job.steps;
  const auto write_gradient = [&](int64_t t, int j, S grad) {
    store_scalar(job.grad_potentials, job.dtype, (first_row + t) * own.tags + j, grad);
  };
  own.for_tags(own.exists, [&](int j) {
    for (int64_t t = own.length; t < job.steps; ++t) write_gradient(t, j, 0);
    S last = 0;
    if (own.length > 0) {
      last = math::share_of(load(job.alphas<S>(own.b, own.length - 1) + j) + own.at(job.stop, j),
                            load(job.closing<S>(own.b)));
    }
    store(probability + j, last), store(grad_stop + j, S(0));
  });
  for (int64_t t = team.member(); pairs.labels && own.exists && t < job.steps; t += team.size()) {
    const auto tag = [&](int64_t at) -> int16_t {
      return t > 0 && t < own.length ? label_at(job, own.b, at) : -1;
    };
    store(pairs.labels + first_row + t, math::LabelStep<S>{weight, tag(t - 1), tag(t)});
  }

  for (int64_t t = own.longest() - 1; t >= 0; --t) {
    const S* const arrivals = job.arrivals<S>(own.b, t);
    own.for_tags(t < own.length, [&](int j) {
      const S share = load(probability + j),
              grad = weight * (share - (j == label_at(job, own.b, t)));
      write_gradient(t, j, grad);
      if (t == own.length - 1) store(grad_stop + j, grad);
      if (t == 0) return store(probability + j, grad);
      flows[j] = math::flow_of<S>(share, load(arrivals + j));
      if (pairs.flows) store(pairs.flows + (first_row + t) * own.tags + j, flows[j]);
    });
    __syncthreads();
    own.for_tags(t > 0 && t < own.length, [&](int i) {
      const S alpha = load(job.alphas<S>(own.b, t - 1) + i);
      S sum = 0, lowest = 0;
#pragma unroll 8
      for (int j = 0; j < own.tags; ++j) {
        const S factor = own.entry(job.factors.by_to, j, i);
        sum = math::multiply_add(math::at_least(flows[j], S(0)), factor, sum);
        lowest = min(lowest, flows[j]);
      }
      sum *= math::exp_nonpositive(alpha);
      for (int j = 0; lowest < 0 && j < own.tags; ++j) {
        if (!(flows[j] < 0)) continue;
        const S term = alpha + own.entry(job.transitions.by_to, j, i);
        sum -= flows[j] * math::share_of(term, load(arrivals + j));
      }
      store(probability + i, sum);
    });
    __syncthreads();
  }
}

// A thread adds up one pair of tags over one part's steps, in their order.
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    transition_sums(const __grid_constant__ CrfGradJob job, const Divider tags,
                    const Pairs<S> pairs) {
  const auto [line, i] = tags(global_thread());
  const auto [part, j] = tags(line);
  if (part >= job.parts) return;
  const S transition = load(static_cast<const S*>(job.transitions.by_to) + j * job.pitch + i);
  const int64_t end = min((part + 1) * job.part_steps, job.batch * job.steps);
  S sum = 0;
  for (int64_t row = part * job.part_steps; row < end; ++row) {
    const math::LabelStep<S> step = load(pairs.labels + row);
    if (step.from < 0) continue;
    const S flow = load(pairs.flows + row * job.tags + j);
    const S term = load(job.alphas<S>(0, row - 1) + i) + transition;
    const S pair = flow < 0 ? -flow * math::share_of(term, load(job.arrivals<S>(0, row) + j))
                            : flow * math::exp_nonpositive(term);
    sum = math::multiply_add(step.weight, pair - (step.from == i && step.to == j), sum);
  }
  store(static_cast<S*>(job.partial_sums) + line * job.pitch + i, sum);
}

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  const Team team = team_for(job);
  const int64_t rows = job.batch * job.steps;
  Pairs<S> pairs = {};
  if (job.partial_sums) {
    pairs = {context.scratch_for<S>(rows * job.tags),
             context.scratch_for<math::LabelStep<S>>(rows)};
  }
  launch(crf_backward<S>, ceil_div(job.batch, team.per_block()), context, job, team, pairs);
  if (!job.partial_sums) return;
  launch_over(transition_sums<S>, job.parts * job.tags * job.tags, context, job, Divider(job.tags),
              pairs);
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
  job.dtype == DType::F64 ? crf_grad<double>(job, context) : crf_grad<float>(job, context);
}

}  // namespace tpo::cuda
