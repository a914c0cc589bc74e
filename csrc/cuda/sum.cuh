// The map loop with one output summed: to a scalar for a loss, or back to an operand's shape.
//
// Positions split into a line (the kept dimensions) and a place on it (the summed ones). A team of
// threads sums one part of a line. If lines have several parts, the partial sums are summed by the
// same kernel again, so no thread adds more than 32 terms and nothing is atomic.
#pragma once

#include "cuda/map.cuh"
#include "cuda/reduce.cuh"

namespace tpo::cuda {

struct SumPlan {
  struct Dim {
    Divider size;  // dimension 0 of the Map is counted in packs
    int64_t position_stride, target_stride;
  };

  Dim dims[kMaxRank];  // the kept ones, then the summed ones
  int kept_rank = 0, rank = 0;
  int64_t width;    // of dimension 0
  bool packs_kept;  // a pack holds terms of different sums, not of one
  int64_t lines = 1, line_length = 1, part_length, blocks;
  Divider line_blocks;
  Team team;
  int summed;

  void* target;
  DType target_dtype;
  int64_t lane_stride, part_stride = 0;
  double scale;

  // `next` becomes the sum over the parts, or gets a rank of 0 if there is only one.
  SumPlan(const Map& map, int pack, Context& context, Map& next);

  struct Place {
    int64_t position = 0, target = 0, pack = 0;
  };

  __device__ __forceinline__ Place locate(int64_t number, int begin, int end) const {
    Place place;
#pragma unroll 1
    for (int d = begin; d < end; ++d) {
      int64_t index = number;
      if (d + 1 < end) {
        const auto split = dims[d].size(number);
        number = split.quotient;
        index = split.remainder;
      }
      if (d == begin) place.pack = index;
      place.position += index * dims[d].position_stride;
      place.target += index * dims[d].target_stride;
    }
    return place;
  }
};

// Adds up what an earlier launch left in `map`'s first input.
void sum_values(const Map& map, Context& context);

template <class F, class T, int N>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    sum_kernel(const F formula, const __grid_constant__ Walk walk,
               const __grid_constant__ SumPlan plan) {
  using S = Acc<T>;
  const auto [part, line_block] = plan.line_blocks(blockIdx.x);
  const int64_t line = line_block * plan.team.per_block() + plan.team.number();
  const SumPlan::Place start = plan.locate(line, 0, plan.kept_rank);
  const int64_t end =
      line < plan.lines ? lesser(plan.line_length, (part + 1) * plan.part_length) : 0;

  Pack<S, N> sums = splat<N>(S(0));
  for (int64_t at = part * plan.part_length + plan.team.member(); at < end;
       at += plan.team.size()) {
    const SumPlan::Place place = plan.locate(at, plan.kept_rank, plan.rank);
    const int64_t column = (plan.packs_kept ? start.pack : place.pack) * N;
    const int count = lesser<int64_t>(N, plan.width - column);
    const Pack<S, N> terms =
        apply<F, T, N>(formula, walk, start.position + place.position, count, plan.summed);
#pragma unroll
    for (int i = 0; i < N; ++i) sums.v[i] += i < count ? terms.v[i] : S(0);
  }

  if (!plan.packs_kept) {
#pragma unroll
    for (int i = 1; i < N; ++i) sums.v[0] += sums.v[i];
  }
#pragma unroll 1
  for (int lane = 0; lane < (plan.packs_kept ? N : 1); ++lane) {
    const S total = plan.team.sum(sums.v[0]);
    // Shifting keeps the indices constant, and so the sums in registers.
#pragma unroll
    for (int i = 1; i < N; ++i) sums.v[i - 1] = sums.v[i];
    const bool exists = line < plan.lines && (lane == 0 || start.pack * N + lane < plan.width);
    if (exists && plan.team.member() == 0) {
      const int64_t offset = start.target + lane * plan.lane_stride + part * plan.part_stride;
      store_scalar(plan.target, plan.target_dtype, offset, total * S(plan.scale));
    }
  }
}

template <class F>
void run(const SumJob<F>& job, Context& context) {
  Map next;
  choose_kernel<F>(job.map, [&](const Walk& walk, auto type, auto pack) {
    constexpr int N = decltype(pack)::value;
    const SumPlan plan(job.map, N, context, next);
    launch(sum_kernel<F, typename decltype(type)::type, N>, plan.blocks, context, job.formula, walk,
           plan);
  });
  if (next.rank > 0) sum_values(next, context);
}

// Returns true, to initialise a static.
template <class... Job>
bool register_formulas(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cuda, run), ...);
  return true;
}

}  // namespace tpo::cuda
