// The forward pass of cross entropy on CUDA, for all classes or for one shard.
//
// In each kernel a team of threads shares a row. Every thread sums its own classes into a
// math::RowSums, the team combines those, and its member 0 finishes the row (forward_outputs.cuh).
// The kernels differ in how they reach the classes, which short_rows.cuh, long_rows.cuh and
// probability_rows.cuh explain. Uniform means that q is the same for every class.
#include "cuda/cross_entropy/forward_outputs.cuh"
#include "cuda/cross_entropy/long_rows.cuh"
#include "cuda/cross_entropy/probability_rows.cuh"
#include "cuda/cross_entropy/short_rows.cuh"

namespace tpo::cuda {
namespace {

// Every thread of the block calls one of these two, and member 0 of each team gets the team's sums.
// The members must have the same maximum.
template <class S>
__device__ __forceinline__ void sum_over_team(const Team& team, math::RowSums<S>& sums) {
  const auto total = team.sum(Pack<S, 4>{sums.exps, sums.gaps, sums.mass, sums.weight});
  sums = {sums.max, total.v[0], total.v[1], total.v[2], total.v[3]};
}

// Only for the two sums that RowSums::add_uniform() keeps.
template <class S>
__device__ __forceinline__ void sum_uniform_over_team(const Team& team, math::RowSums<S>& sums) {
  const auto total = team.sum(Pack<S, 2>{sums.exps, sums.gaps});
  sums.exps = total.v[0];
  sums.gaps = total.v[1];
}

// Does what RowSums::add_uniform() leaves to its caller: it counts no mass, and may have multiplied
// -inf by 0.
template <class S>
__device__ __forceinline__ void complete_uniform(math::RowSums<S>& sums, S q, int classes) {
  sums.mass = q * classes;
  if (q == 0) sums.gaps = 0;
}

// Sums a row in shared memory in two passes, of which the first finds the maximum. Every thread of
// the block calls it, and member 0 of each team gets the sums.
template <bool Uniform, class T, class S>
__device__ __forceinline__ math::RowSums<S> sum_short_row(const ShortRowsPlan& plan,
                                                          const math::SoftTarget<S>& target, T* x,
                                                          int classes) {
  const bool is_shared = plan.team.size() > 1;
  S thread_max = math::kInitialMax<S>;
  plan.for_each_class(x, classes,
                      [&](int, T logit) { thread_max = std::fmax(thread_max, cast<S>(logit)); });
  math::RowSums<S> sums{.max = is_shared ? plan.team.max(thread_max) : thread_max};
  if constexpr (Uniform) {
    plan.for_each_class(x, classes,
                        [&](int, T logit) { sums.add_uniform(cast<S>(logit), target.smoothing); });
    if (is_shared) sum_uniform_over_team(plan.team, sums);
    complete_uniform(sums, target.smoothing, classes);
  } else {
    plan.for_each_class(x, classes, [&](int c, T logit) {
      const S q = target.smoothing_of(c);
      sums.add(cast<S>(logit), q);
      if (target.weight) sums.weight += math::times_or_zero(q, target.weight[c]);
    });
    if (is_shared) sum_over_team(plan.team, sums);
  }
  return sums;
}

// A block takes a tile, and its teams take the tile's rows in turn.
template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    short_rows_kernel(const __grid_constant__ Rows<Acc<T>> rows, const ShortRowsPlan plan,
                      const __grid_constant__ ForwardOutputs<Acc<T>> outputs) {
  using S = Acc<T>;
  __shared__ uint4 memory[kRowTileBytes / sizeof(uint4)];
  T* const logits = reinterpret_cast<T*>(memory);
  const ShortRowsPlan::Tile tile = plan.this_tile(rows);
  const int classes = rows.classes;
  plan.load_logits(logits, rows, tile);

  LossAndWeight<S> total = {};
#pragma unroll 1
  for (int first = 0; first < tile.rows; first += plan.team.per_block()) {
    // Spare teams repeat the last row, since every thread must take part in the sums.
    const int wanted_row = first + plan.team.number();
    const int row = min(wanted_row, tile.rows - 1);
    const RowOffsets offsets = rows.advanced(tile.first_row, /*dim=*/0, uint32_t(row));
    T* const x = logits + row * plan.tile_row_stride;
    const math::RowSums<S> sums = sum_short_row<Uniform>(plan, rows.target, x, classes);

    const bool is_spare = row != wanted_row;
    if (is_spare || plan.team.member() > 0) continue;
    const auto logit_of = [&](int c) { return cast<S>(x[c * plan.tile_class_stride]); };
    total =
        add(total, finish_row(rows, outputs, offsets, rows.label_class(offsets), sums, logit_of));
  }
  finish_block(outputs, total);
}

// Adds a ClassPack or some UnpackedClasses to a thread's sums, and raises their maximum as needed.
template <class T, bool Uniform, class Classes, class S, int N>
__device__ __forceinline__ void add_classes(math::RowSums<S>& sums, const RowPart<T, Uniform>& part,
                                            const S* class_weight, const Classes& classes,
                                            const Pack<S, N>& x, const Pack<S, N>& q) {
  S pack_max = x.v[0];
#pragma unroll
  for (int i = 1; i < N; ++i) pack_max = std::fmax(pack_max, x.v[i]);
  if (pack_max > sums.max) sums.raise_max(pack_max);

  // These classes are summed on their own first, which keeps the chains of additions short.
  math::RowSums<S> pack_sums{.max = sums.max};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (!classes.has(i)) continue;
    if constexpr (Uniform) {
      pack_sums.add_uniform(x.v[i], q.v[i]);
    } else {
      pack_sums.add(x.v[i], q.v[i]);
    }
  }
  if constexpr (Uniform) {
    complete_uniform(pack_sums, q.v[0], classes.count());
  } else if (class_weight) {
    const auto weight = part.per_class(class_weight, classes);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack_sums.weight += classes.has(i) ? math::times_or_zero(q.v[i], weight.v[i]) : S(0);
    }
  }
  sums.add_sums(pack_sums);
}

template <class S>
__device__ __forceinline__ LossAndWeight<S> finish_long_row(const Rows<S>& rows,
                                                            const ForwardOutputs<S>& outputs,
                                                            const RowOffsets& offsets,
                                                            int64_t label_class,
                                                            const math::RowSums<S>& sums) {
  const auto logit_of = [&](int64_t c) { return rows.logit(offsets, c); };
  return finish_row(rows, outputs, offsets, label_class, sums, logit_of);
}

// A team takes one part of one row, in a single pass. If the rows have several parts, their sums go
// to `part_sums`, as (parts, rows), and merge_parts finishes the rows. Otherwise it is null.
template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    long_rows_kernel(const __grid_constant__ Rows<Acc<T>> rows, const LongRowsPlan plan,
                     math::RowSums<Acc<T>>* part_sums,
                     const __grid_constant__ ForwardOutputs<Acc<T>> outputs) {
  using S = Acc<T>;
  const auto [row, part_number] = plan.row_and_part();
  const bool row_exists = row < rows.map.numel;
  const RowOffsets offsets = rows.offsets_of(row);
  const int64_t label_class = row_exists ? rows.label_class(offsets) : math::kIgnored;
  const RowPart<T, Uniform> part(rows, plan, offsets, part_number);

  math::RowSums<S> sums{.max = math::kInitialMax<S>};
  if (label_class >= 0) {
    const bool use_packs = rows.logit_stride == 1;
    part.for_each(use_packs, offsets.logits,
                  [&](const auto& classes, const auto& x, const auto& q) {
                    add_classes(sums, part, rows.target.weight, classes, x, q);
                  });
  }
  sums.raise_max(plan.team.max(sums.max));
  sum_over_team(plan.team, sums);

  const bool has_team_sums = row_exists && plan.team.member() == 0;
  if (!part_sums) {
    LossAndWeight<S> total = {};
    if (has_team_sums) total = finish_long_row(rows, outputs, offsets, label_class, sums);
    finish_block(outputs, total);
  } else if (has_team_sums) {
    part_sums[part_number * rows.map.numel + row] = sums;
  }
}

// A warp merges the parts of one row, and finishes it.
template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    merge_parts(const __grid_constant__ Rows<S> rows, const math::RowSums<S>* part_sums,
                int64_t parts, const __grid_constant__ ForwardOutputs<S> outputs) {
  const Team warp{0, kWarpBits};
  const int64_t row = global_thread() / kWarp;
  const bool row_exists = row < rows.map.numel;
  math::RowSums<S> sums{.max = math::kInitialMax<S>};
#pragma unroll 1
  for (int64_t part = warp.member(); row_exists && part < parts; part += kWarp) {
    sums.merge(part_sums[part * rows.map.numel + row]);
  }
  sums.raise_max(warp.max(sums.max));
  sum_over_team(warp, sums);
  LossAndWeight<S> total = {};
  if (row_exists && warp.member() == 0) {
    const RowOffsets offsets = rows.offsets_of(row);
    total = finish_long_row(rows, outputs, offsets, rows.label_class(offsets), sums);
  }
  finish_block(outputs, total);
}

// A team takes one row.
template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    probability_rows_kernel(const __grid_constant__ Rows<S> rows, const ProbabilityRowsPlan plan,
                            const __grid_constant__ ForwardOutputs<S> outputs) {
  const bool row_exists = plan.row() < rows.map.numel;
  const RowOffsets offsets = rows.offsets_of(plan.row());
  const int64_t label_class = row_exists ? rows.label_class(offsets) : math::kIgnored;
  // A thread may have very many terms, so it adds them up in double.
  double gaps = 0;
  double mass = 0;
  double weight = 0;
  if (label_class >= 0 && !plan.label_class_only) {
    plan.for_each_class(rows, offsets, [&](int64_t c, S p, S q) {
      math::RowSums<S> term{.max = 0};
      term.add_probability(p, q);
      if (rows.target.weight) weight += math::times_or_zero(q, rows.target.weight[c]);
      gaps += term.gaps;
      mass += q;
    });
  }
  math::RowSums<S> sums{.max = 0, .gaps = S(gaps), .mass = S(mass), .weight = S(weight)};
  sum_over_team(plan.team, sums);
  sums.exps = 1;
  LossAndWeight<S> total = {};
  if (row_exists && plan.team.member() == 0) {
    const auto logit_of = [&](int64_t c) { return math::log(rows.logit(offsets, c)); };
    total = finish_row(rows, outputs, offsets, label_class, sums, logit_of);
  }
  finish_block(outputs, total);
}

constexpr int kTotalsPerThread = 16;

// One level of the reduction. Each block adds up consecutive totals, and writes their sum to
// `next_level`. The last level has one block and no `next_level`, and writes the loss.
template <class S>
__global__ void __launch_bounds__(kThreads)
    add_totals(const LossAndWeight<double>* totals, int64_t count,
               LossAndWeight<double>* next_level, bool mean, void* loss, DType loss_dtype,
               S* mean_factor) {
  const int64_t first = int64_t(blockIdx.x) * kThreads * kTotalsPerThread + threadIdx.x;
  LossAndWeight<double> terms[kTotalsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kTotalsPerThread; ++i) {
    if (first + i * kThreads < count) terms[i] = load(totals + first + i * kThreads);
  }
  LossAndWeight<double> sum = {};
#pragma unroll
  for (const auto& term : terms) sum = add(sum, term);
  sum = Team{0, kThreadBits}.sum(sum);
  if (threadIdx.x > 0) return;
  if (next_level) return store(next_level + blockIdx.x, sum);
  const double factor = mean ? math::mean_factor(sum.v[kWeightIndex]) : 1;
  store_scalar(loss, loss_dtype, /*offset=*/0, sum.v[kLossIndex] * factor);
  if (mean_factor) *mean_factor = factor;
}

// Launches the kernels that sum and finish the rows. outputs_for(blocks) must return the
// ForwardOutputs for a kernel that finishes the rows with that many blocks.
template <class T, class OutputsFor>
void launch_row_kernels(const CrossEntropyRows& job, Context& context,
                        const OutputsFor& outputs_for) {
  using S = Acc<T>;
  const Rows<S> rows(job);
  const bool uniform = rows.target.uniform;
  if (!job.softmax) {
    const ProbabilityRowsPlan plan(job);
    return launch(probability_rows_kernel<S>, plan.blocks, context, rows, plan,
                  outputs_for(plan.blocks));
  }
  if (const auto plan = ShortRowsPlan::for_forward(job, sizeof(T))) {
    const auto kernel = uniform ? short_rows_kernel<T, true> : short_rows_kernel<T, false>;
    return launch(kernel, plan->blocks, context, rows, *plan, outputs_for(plan->blocks));
  }
  const LongRowsPlan plan(job, kPack<T>);
  const auto kernel = uniform ? long_rows_kernel<T, true> : long_rows_kernel<T, false>;
  if (plan.parts == 1) {
    return launch(kernel, plan.blocks(), context, rows, plan, /*part_sums=*/nullptr,
                  outputs_for(plan.blocks()));
  }
  auto* const part_sums = context.scratch_for<math::RowSums<S>>(plan.parts * job.map.numel);
  launch(kernel, plan.blocks(), context, rows, plan, part_sums, ForwardOutputs<S>{});
  const int64_t merge_blocks = ceil_div(job.map.numel * kWarp, kThreads);
  launch(merge_parts<S>, merge_blocks, context, rows, part_sums, plan.parts,
         outputs_for(merge_blocks));
}

template <class T>
void launch_loss(const CrossEntropyJob& job, Context& context) {
  using S = Acc<T>;
  LossAndWeight<double>* totals = nullptr;
  int64_t count = 0;
  launch_row_kernels<T>(job, context, [&](int64_t blocks) {
    if (job.total) {
      totals = context.scratch_for<LossAndWeight<double>>(blocks);
      count = blocks;
    }
    return ForwardOutputs<S>{.statistics = job.statistics, .block_totals = totals};
  });

  while (totals) {
    const int64_t blocks = ceil_div(count, kThreads * kTotalsPerThread);
    auto* next_level = blocks > 1 ? context.scratch_for<LossAndWeight<double>>(blocks) : nullptr;
    launch(add_totals<S>, blocks, context, totals, count, next_level, job.mean, job.total,
           job.total_dtype, static_cast<S*>(job.statistics.mean_factor));
    totals = next_level;
    count = blocks;
  }
}

template <class T>
void launch_shard_sums(const CrossEntropyShardJob& job, Context& context) {
  using S = Acc<T>;
  launch_row_kernels<T>(job, context, [&](int64_t /*blocks*/) {
    return ForwardOutputs<S>{.row_sums = static_cast<S*>(job.row_sums)};
  });
}

}  // namespace

template <>
void run(const CrossEntropyJob& job, Context& context) {
  Types::visit_floating(
      job.map.dtype, [&](auto type) { launch_loss<typename decltype(type)::type>(job, context); });
}

template <>
void run(const CrossEntropyShardJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    launch_shard_sums<typename decltype(type)::type>(job, context);
  });
}

}  // namespace tpo::cuda
