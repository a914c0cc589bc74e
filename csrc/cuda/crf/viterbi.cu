// Viterbi decoding on CUDA, in one launch. A team of threads takes a sequence, and each member a
// tag (sequence_team.cuh). For each step in turn, the team finds the score of the best partial path
// that ends in each tag j, and stores the i that gave it as a back pointer:
//
//   best[0,j] = start[j] + potential[0,j]
//   best[t,j] = max_i (best[t-1,i] + transition[i,j]) + potential[t,j]
//
// One member then picks the best last tag, and follows the pointers back. Lower tags win ties.
#include "cuda/crf/sequence_team.cuh"

namespace tpo::cuda {
namespace {

// One thread writes the sequence's score and path. `best` holds the last step's scores.
template <class S>
__device__ __forceinline__ void write_best_path(const ViterbiJob& job,
                                                const TeamSequence<S>& sequence, const S* best,
                                                const uint16_t* back_pointers, bool saw_nan,
                                                int64_t* path) {
  S best_score = sequence.length != 0 ? S(-INFINITY) : 0;
  int tag = 0;
  for (int j = 0; sequence.length != 0 && j < sequence.tags; ++j) {
    const S score = best[j] + sequence.element(job.stop, j);
    if (score > best_score) {
      best_score = score;
      tag = j;
    }
  }
  store(static_cast<S*>(job.scores) + sequence.index, saw_nan ? S(NAN) : best_score);
  for (int64_t t = sequence.length - 1; t >= 0; --t) {
    store(path + t, int64_t{tag});
    tag = load(back_pointers + t * sequence.tags + tag);
  }
}

// The scratch arrays are `all_next_best`, of (batch, tags), and `all_back_pointers`, of
// (batch, max_length, tags).
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    viterbi_kernel(const __grid_constant__ ViterbiJob job, const Team team, S* all_next_best,
                   uint16_t* all_back_pointers) {
  const TeamSequence<S> sequence{job, team};
  const int tags = sequence.tags;
  // A step's scores wait in next_best until every member has read those of the step before.
  S* const best = sequence.shared_tag_array();
  S* const next_best = all_next_best + sequence.index * tags;
  uint16_t* const back_pointers = all_back_pointers + sequence.index * job.max_length * tags;
  // A maximum loses a NaN, so NaNs are noted apart. The flag is a number, for team.max.
  S saw_nan = sequence.length > 1 && std::isnan(sequence.element(job.max_transition, 0));

  const int64_t block_steps = sequence.max_length_in_block();
  for (int64_t t = 0; t < block_steps; ++t) {
    sequence.for_each_tag_if(t < sequence.length, [&](int j) {
      const S potential = sequence.potential(t, j);
      S best_incoming = t == 0 ? sequence.element(job.start, j) : S(-INFINITY);
      int best_source = 0;
      const int sources = t == 0 ? 0 : tags;
#pragma unroll 8
      for (int i = 0; i < sources; ++i) {
        const S incoming = best[i] + sequence.matrix_entry(job.transitions.by_source, i, j);
        if (incoming > best_incoming) {
          best_incoming = incoming;
          best_source = i;
        }
      }
      const S score = best_incoming + potential;
      store(back_pointers + t * tags + j, uint16_t(best_source));
      store(next_best + j, score);
      if (std::isnan(score) || std::isnan(sequence.element(job.stop, j))) saw_nan = 1;
    });
    __syncthreads();
    sequence.for_each_tag_if(t < sequence.length, [&](int j) { best[j] = load(next_best + j); });
    __syncthreads();
  }
  saw_nan = team.max(saw_nan);
  if (!sequence.exists) return;

  int64_t* const path = job.paths + sequence.index * job.max_length;
#pragma unroll 1  // unrolling would take a division to count the iterations
  for (int64_t t = sequence.length + team.member(); t < job.max_length; t += team.size()) {
    store(path + t, int64_t{0});
  }
  if (team.member() > 0) return;
  write_best_path(job, sequence, best, back_pointers, saw_nan != 0, path);
}

template <class S>
void decode_batch(const ViterbiJob& job, Context& context) {
  const Team team = team_for(job);
  S* const next_best = context.scratch_for<S>(job.batch * job.tags);
  uint16_t* const back_pointers =
      context.scratch_for<uint16_t>(job.batch * job.max_length * job.tags);
  launch(viterbi_kernel<S>, ceil_div(job.batch, team.per_block()), context, job, team, next_best,
         back_pointers);
}

}  // namespace

template <>
void run(const ViterbiJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    decode_batch<double>(job, context);
  } else {
    decode_batch<float>(job, context);
  }
}

}  // namespace tpo::cuda
