// The padded tables of Viterbi and the CRF on CUDA, in one launch. A team of threads takes a tag j,
// and its members divide the transitions into j. Neighbouring threads take neighbouring j, so a
// warp reads a run of one row. The teams past the last tag write the padding.
#include "cuda/common/reduce.cuh"
#include "math/crf.h"

namespace tpo::cuda {
namespace {

constexpr int kTagsPerBlock = kWarp;
constexpr int kTeamSize = kThreads / kTagsPerBlock;
static_assert(Sequences::kTagAlignment % kTagsPerBlock == 0, "a padded row fills whole blocks");

template <class S>
__global__ void __launch_bounds__(kThreads, 1)
    tag_tables(const __grid_constant__ TagTablesJob job) {
  const Team team{kWarpBits, kThreadBits};
  const int tags = job.tags;
  const int padded_tags = job.padded_tags;
  const int j = blockIdx.x * kTagsPerBlock + team.number();
  const bool is_tag = j < tags;
  const S forbidden = -INFINITY;
  const auto transition_from = [&](int i) {
    return is_tag && i < tags ? load(static_cast<const S*>(job.transitions) + i * tags + j)
                              : forbidden;
  };

  S column_max = math::kLowest<S>;
  if (job.column_max) {
#pragma unroll 4
    for (int i = team.member(); i < tags; i += kTeamSize) {
      column_max = math::update_max(column_max, transition_from(i));
    }
    column_max = team.max(column_max);
  }

#pragma unroll 4
  for (int i = team.member(); i < padded_tags; i += kTeamSize) {
    S entry = transition_from(i);
    if (job.column_max) entry = math::scaled_exp(entry - column_max);
    if (i < tags) store(static_cast<S*>(job.by_source) + i * padded_tags + j, entry);
    if (is_tag && job.by_target) store(static_cast<S*>(job.by_target) + j * padded_tags + i, entry);
  }

  if (team.member() > 0) return;
  const auto store_padded = [&](void* row, S value) {
    store(static_cast<S*>(row) + j, is_tag ? value : forbidden);
  };
  const auto score_or_zero = [&](const void* scores) {
    return scores && is_tag ? load(static_cast<const S*>(scores) + j) : S(0);
  };
  store_padded(job.padded_start, score_or_zero(job.start));
  store_padded(job.padded_stop, score_or_zero(job.stop));
  if (job.column_max) store(static_cast<S*>(job.column_max) + j, column_max);
}

}  // namespace

template <>
void run(const TagTablesJob& job, Context& context) {
  launch(job.dtype == DType::F64 ? tag_tables<double> : tag_tables<float>,
         job.padded_tags / kTagsPerBlock, context, job);
}

}  // namespace tpo::cuda
