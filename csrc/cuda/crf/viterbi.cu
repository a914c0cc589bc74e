#include "cuda/crf/sequence_team.cuh"

namespace tpo::cuda {
namespace {

// `next` has a line for each sequence, and `pointers` one for each step of the paths.
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    viterbi_kernel(const __grid_constant__ ViterbiJob job, const Team team, S* next,
                   uint16_t* pointers) {
  const ChainTeam<S> own{job, team};
  S* const best = own.line();
  next += own.b * own.tags, pointers += own.b * job.width * own.tags;
  S saw_nan = own.length > 1 && std::isnan(own.at(job.largest_transition, 0));
  for (int64_t t = 0, end = own.longest(); t < end; ++t) {
    own.for_tags(t < own.length, [&](int j) {
      const S potential = own.potential(t, j);
      S top = t ? S(-INFINITY) : own.at(job.start, j);
      int from = 0;
#pragma unroll 8
      for (int i = 0; i < (t ? own.tags : 0); ++i) {
        const S score = best[i] + own.entry(job.transitions.by_from, i, j);
        if (score > top) top = score, from = i;
      }
      store(pointers + t * own.tags + j, uint16_t(from));
      store(next + j, top + potential);
      if (std::isnan(top + potential) || std::isnan(own.at(job.stop, j))) saw_nan = 1;
    });
    __syncthreads();
    own.for_tags(t < own.length, [&](int j) { best[j] = load(next + j); });
    __syncthreads();
  }
  saw_nan = team.max(saw_nan);
  if (!own.exists) return;

  int64_t* const path = job.paths + own.b * job.width;
#pragma unroll 1  // or counting the trips takes a division
  for (int64_t t = own.length + team.member(); t < job.width; t += team.size()) {
    store(path + t, int64_t{0});
  }
  if (team.member() > 0) return;
  S top = own.length ? S(-INFINITY) : 0;
  int tag = 0;
  for (int j = 0; own.length && j < own.tags; ++j) {
    const S score = best[j] + own.at(job.stop, j);
    if (score > top) top = score, tag = j;
  }
  store(static_cast<S*>(job.scores) + own.b, saw_nan ? S(NAN) : top);
  for (int64_t t = own.length - 1; t >= 0; --t) {
    store(path + t, int64_t{tag});
    tag = load(pointers + t * own.tags + tag);
  }
}

template <class S>
void decode(const ViterbiJob& job, Context& context) {
  const Team team = team_for(job);
  launch(viterbi_kernel<S>, ceil_div(job.batch, team.per_block()), context, job, team,
         context.scratch_for<S>(job.batch * job.tags),
         context.scratch_for<uint16_t>(job.batch * job.width * job.tags));
}

}  // namespace

template <>
void run(const ViterbiJob& job, Context& context) {
  job.dtype == DType::F64 ? decode<double>(job, context) : decode<float>(job, context);
}

}  // namespace tpo::cuda
