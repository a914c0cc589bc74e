// The map loop with one output summed: to a scalar for a loss, or back to an operand's shape.
//
// Positions split into a line (the kept dimensions) and a place on it (the summed ones). A team of
// threads sums one part of a line. If lines have several parts, the partial sums are summed by the
// same kernel again, so no thread adds more than 32 terms and nothing is atomic.
#pragma once

#include "cuda/common/reduce.cuh"
#include "cuda/map/map.cuh"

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
    if (begin + 1 == end) {
      return {number * dims[begin].position_stride, number * dims[begin].target_stride, number};
    }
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

template <class F, class T, bool Mixed>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    sum_kernel(const F formula, const __grid_constant__ Walk walk,
               const __grid_constant__ SumPlan plan) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const bool packs_kept = F::kSumsToShape && plan.packs_kept;
  const auto [part, line_block] = plan.line_blocks.narrow(blockIdx.x);
  const int64_t line = int64_t(line_block) * plan.team.per_block() + plan.team.number();
  const SumPlan::Place start =
      F::kSumsToShape ? plan.locate(line, 0, plan.kept_rank) : SumPlan::Place{};
  const int64_t first = part * plan.part_length;
  const int length = line < plan.lines ? min(plan.line_length - first, plan.part_length) : 0;

  // A loss needs one accumulator, and so fewer registers.
  Pack<S, F::kSumsToShape ? N : 1> sums = {};
  for (int at = plan.team.member(); at < length; at += plan.team.size()) {
    const SumPlan::Place place = plan.locate(first + at, plan.kept_rank, plan.rank);
    const int count = min<int64_t>(N, plan.width - (packs_kept ? start.pack : place.pack) * N);
    Pack<S, N> terms =
        apply<F, T, Mixed>(formula, walk, start.position + place.position, count, plan.summed);
    if (count < N) {
#pragma unroll
      for (int i = 1; i < N; ++i) terms.v[i] = i < count ? terms.v[i] : S(0);
    }
    if constexpr (F::kSumsToShape) {
#pragma unroll
      for (int i = 0; i < N; ++i) sums.v[i] += terms.v[i];
    } else {
      sums.v[0] += sum_lanes(terms);
    }
  }

  if (packs_kept) {
    sums = plan.team.sum(sums);
  } else {
    sums.v[0] = plan.team.sum(splat<1>(sum_lanes(sums))).v[0];
  }
  if (line >= plan.lines || plan.team.member() > 0) return;
  const int lanes = packs_kept ? min<int64_t>(N, plan.width - start.pack * N) : 1;
  Types::visit_floating(plan.target_dtype, [&](auto type) {
    using To = typename decltype(type)::type;
    To* const to = static_cast<To*>(plan.target) + start.target + part * plan.part_stride;
#pragma unroll
    for (int i = 0; i < int(sizeof(sums) / sizeof(S)); ++i) {
      if (i < lanes) store(to + i * plan.lane_stride, cast<To>(sums.v[i] * S(plan.scale)));
    }
  });
}

template <class F>
void run(const SumJob<F>& job, Context& context) {
  Map next;
  choose_kernel<F>(job.map, [&](const Walk& walk, auto type, auto mixed) {
    using T = typename decltype(type)::type;
    const SumPlan plan(job.map, kPack<T>, context, next);
    launch(sum_kernel<F, T, decltype(mixed)::value>, plan.blocks, context, job.formula, walk, plan);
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
