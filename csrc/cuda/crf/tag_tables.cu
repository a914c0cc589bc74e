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
__global__ void __launch_bounds__(kThreads) tag_tables(const __grid_constant__ TagTablesJob job) {
  const Team team{kWarpBits, kThreadBits};
  const int tags = job.tags;
  const int padded_tags = job.padded_tags;
  const int j = blockIdx.x * kTagsPerBlock + team.number();
  const bool is_tag = j < tags;
  const S padding = -INFINITY;
  const auto transition_from = [&](int i) {
    return is_tag ? load(static_cast<const S*>(job.transitions) + i * tags + j) : padding;
  };

  S shift = 0;
  if (job.column_max) {
    S thread_max = -INFINITY;
    for (int i = team.member(); i < tags; i += kTeamSize) {
      thread_max = math::update_max(thread_max, transition_from(i));
    }
    shift = math::column_shift(team.max(thread_max));
  }

  for (int i = team.member(); i < padded_tags; i += kTeamSize) {
    const S entry = i < tags ? transition_from(i) - shift : padding;
    if (i < tags) store(static_cast<S*>(job.by_source) + i * padded_tags + j, entry);
    if (is_tag) store(static_cast<S*>(job.by_target) + j * padded_tags + i, entry);
  }

  if (team.member() > 0) return;
  const auto store_padded = [&](void* row, S value) {
    store(static_cast<S*>(row) + j, is_tag ? value : padding);
  };
  const auto score_or_zero = [&](const void* scores) {
    return scores && is_tag ? load(static_cast<const S*>(scores) + j) : S(0);
  };
  store_padded(job.padded_start, score_or_zero(job.start));
  store_padded(job.padded_stop, score_or_zero(job.stop));
  if (job.column_max) store_padded(job.column_max, shift);
}

}  // namespace

template <>
void run(const TagTablesJob& job, Context& context) {
  launch(job.dtype == DType::F64 ? tag_tables<double> : tag_tables<float>,
         job.padded_tags / kTagsPerBlock, context, job);
}

}  // namespace tpo::cuda
