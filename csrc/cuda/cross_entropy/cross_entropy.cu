#include "cuda/cross_entropy/long_rows.cuh"
#include "cuda/cross_entropy/probability_rows.cuh"
#include "cuda/cross_entropy/short_rows.cuh"

namespace tpo::cuda {
namespace {

template <class S>
using LossAndWeight = Pack<S, 2>;

// Every thread of the block calls it, and member 0 of each team gets the team's sums.
template <bool Uniform, class S>
__device__ __forceinline__ void add_over_team(const Team& team, math::RowSums<S>& sums) {
  if constexpr (Uniform) {
    const auto total = team.sum(Pack<S, 2>{sums.exps, sums.gaps});
    sums.exps = total.v[0], sums.gaps = total.v[1];
  } else {
    const auto total = team.sum(Pack<S, 4>{sums.exps, sums.gaps, sums.mass, sums.weight});
    sums = {sums.max, total.v[0], total.v[1], total.v[2], total.v[3]};
  }
}

// With a uniform q, the loops count no mass, and may have multiplied -inf by 0.
template <class S>
__device__ __forceinline__ void settle_uniform(math::RowSums<S>& sums, S q, int classes) {
  sums.mass = q * classes;
  if (q == 0) sums.gaps = 0;
}

// Writes a row's results. `logit_of` gives the logit of a class.
template <class S, class LogitOf>
__device__ __forceinline__ LossAndWeight<S> finish_row(const Rows<S>& rows, const RowOffsets& at,
                                                       int64_t own, math::RowSums<S> sums,
                                                       const LogitOf& logit_of) {
  TPO_DEVICE_CHECK(own != math::kBadClass,
                   "cross_entropy: label should hold class indices or ignore_index");
  const S* class_weight = rows.target.weight;
  if (!rows.soft && own >= 0 && own < rows.classes) {
    sums.add_class(logit_of(own), rows.target.keep, class_weight ? class_weight[own] : S(1));
  }
  if (rows.is_run) {
    if (own < 0) sums = {0, 1};
    sums.for_each_field([&](int field, S value) { store(rows.statistic(field, at), value); });
    return {};
  }
  S loss = 0, weight = 0, factor = 0;
  if (own >= 0) {
    if (!class_weight) sums.weight = 1;
    loss = sums.loss(), weight = sums.weight, factor = sums.softmax_factor();
  }
  const Operand& out = rows.map.out[0];
  if (out.data) store_scalar(out.data, out.dtype, at.out, loss);
  if (rows.statistics) {
    store(rows.statistic(Statistic::kMax, at), sums.max);
    store(rows.statistic(Statistic::kSoftmaxFactor, at), factor);
    if (class_weight) store(rows.statistic(Statistic::kWeight, at), weight);
  }
  return {loss, weight};
}

template <class S>
__device__ __forceinline__ LossAndWeight<S> finish_long_row(const Rows<S>& rows,
                                                            const RowOffsets& at, int64_t own,
                                                            const math::RowSums<S>& sums) {
  return finish_row(rows, at, own, sums, [&](int64_t c) { return rows.logit(at, c); });
}

// Every thread of the block calls it. Without `totals`, the loss is not reduced.
template <class S>
__device__ __forceinline__ void finish_block(const Rows<S>& rows, LossAndWeight<S> own,
                                             LossAndWeight<double>* totals) {
  if (totals) {
    own = Team{0, kThreadBits}.sum(own);
    if (threadIdx.x == 0) store(totals + blockIdx.x, cast_pack<double>(own));
  } else if (global_thread() == 0 && rows.mean_factor) {
    *rows.mean_factor = 1;
  }
}

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    short_rows_kernel(const __grid_constant__ Rows<Acc<T>> rows, const ShortRows plan,
                      LossAndWeight<double>* totals) {
  using S = Acc<T>;
  __shared__ uint4 memory[kRowTileBytes / 16];
  T* const logits = reinterpret_cast<T*>(memory);
  const ShortRows::Tile tile = plan.tile(rows);
  const int classes = rows.classes;
  start_loading(logits, static_cast<const T*>(rows.map.in[In::kLogits].data) + tile.first.logits,
                plan.runs(tile, classes, rows.logit_stride));
  finish_loading();

  LossAndWeight<S> total = {};
#pragma unroll 1
  for (int first = 0; first < tile.rows; first += plan.team.per_block()) {
    // Spare teams repeat the last row, since every thread must take part in the sums.
    const int row = min(first + plan.team.number(), tile.rows - 1);
    const RowOffsets at = rows.moved(tile.first, 0, uint32_t(row));
    T* const x = logits + row * plan.row_step;

    S top = math::kNoMaximum<S>;
    plan.for_each_class(x, classes, [&](int, T logit) { top = std::fmax(top, cast<S>(logit)); });
    math::RowSums<S> sums{plan.team.size() > 1 ? plan.team.max(top) : top};
    plan.for_each_class(x, classes, [&](int c, T logit) {
      if constexpr (Uniform) {
        sums.add_uniform(cast<S>(logit), rows.target.smoothing);
      } else {
        const S q = rows.target.under(c);
        sums.add(cast<S>(logit), q);
        if (rows.target.weight) sums.weight += math::times_or_zero(q, rows.target.weight[c]);
      }
    });
    if (plan.team.size() > 1) add_over_team<Uniform>(plan.team, sums);
    if (Uniform) settle_uniform(sums, rows.target.smoothing, classes);

    if (row != first + plan.team.number() || plan.team.member() > 0) continue;
    const auto own = finish_row(rows, at, rows.class_of(at), sums,
                                [&](int c) { return cast<S>(x[c * plan.class_step]); });
    total = {total.v[0] + own.v[0], total.v[1] + own.v[1]};
  }
  finish_block(rows, total, totals);
}

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    long_rows_kernel(const __grid_constant__ Rows<Acc<T>> rows, const LongRows plan,
                     math::RowSums<Acc<T>>* parts, LossAndWeight<double>* totals) {
  using S = Acc<T>;
  const auto [row, part_number] = plan.place();
  const bool exists = row < rows.map.numel;
  const RowOffsets at = rows.locate(row);
  const int64_t own = exists ? rows.class_of(at) : math::kIgnored;
  const RowPart<T, Uniform> part(rows, plan, at, part_number);

  math::RowSums<S> sums{math::kNoMaximum<S>};
  const auto add = [&](const auto& classes, const auto& x, const auto& q) {
    constexpr int M = std::decay_t<decltype(classes)>::kSize;
    S top = x.v[0];
#pragma unroll
    for (int i = 1; i < M; ++i) top = std::fmax(top, x.v[i]);
    if (top > sums.max) sums.raise_max(top);
    // A pack is summed apart, which keeps the chains of additions short.
    math::RowSums<S> pack{sums.max};
#pragma unroll
    for (int i = 0; i < M; ++i) {
      if (!classes.has(i)) continue;
      Uniform ? pack.add_uniform(x.v[i], q.v[i]) : pack.add(x.v[i], q.v[i]);
    }
    if (Uniform) settle_uniform(pack, q.v[0], classes.count());
    if (!Uniform && rows.target.weight) {
      const auto weight = part.per_class(rows.target.weight, classes);
#pragma unroll
      for (int i = 0; i < M; ++i)
        pack.weight += classes.has(i) ? math::times_or_zero(q.v[i], weight.v[i]) : S(0);
    }
    sums.add_sums(pack);
  };
  if (own >= 0) part.for_each(rows.logit_stride == 1, at.logits, add);

  sums.raise_max(plan.team.max(sums.max));
  add_over_team<false>(plan.team, sums);
  const bool owns_row = exists && plan.team.member() == 0;
  if (!parts) {
    finish_block(rows, owns_row ? finish_long_row(rows, at, own, sums) : LossAndWeight<S>{},
                 totals);
  } else if (owns_row) {
    parts[part_number * rows.map.numel + row] = sums;
  }
}

// A warp merges the parts of a row.
template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    merge_parts(const __grid_constant__ Rows<S> rows, const math::RowSums<S>* parts,
                int64_t part_count, LossAndWeight<double>* totals) {
  const Team warp{0, kWarpBits};
  const int64_t row = global_thread() / kWarp;
  const bool exists = row < rows.map.numel;
  math::RowSums<S> sums{math::kNoMaximum<S>};
#pragma unroll 1
  for (int64_t part = warp.member(); exists && part < part_count; part += kWarp) {
    sums.merge(parts[part * rows.map.numel + row]);
  }
  sums.raise_max(warp.max(sums.max));
  add_over_team<false>(warp, sums);
  LossAndWeight<S> own = {};
  if (exists && warp.member() == 0) {
    const RowOffsets at = rows.locate(row);
    own = finish_long_row(rows, at, rows.class_of(at), sums);
  }
  finish_block(rows, own, totals);
}

template <class S>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    probability_rows_kernel(const __grid_constant__ Rows<S> rows, const ProbabilityRows plan,
                            LossAndWeight<double>* totals) {
  const bool exists = plan.row() < rows.map.numel;
  const RowOffsets at = rows.locate(plan.row());
  const int64_t own = exists ? rows.class_of(at) : math::kIgnored;
  // A thread may have very many terms.
  math::RowSums<double> wide{0};
  if (own >= 0 && !plan.picks_only) {
    plan.for_each(rows, at, [&](int64_t c, S p, S q) {
      math::RowSums<S> term{0};
      term.add_probability(p, q);
      if (rows.target.weight) wide.weight += math::times_or_zero(q, rows.target.weight[c]);
      wide.gaps += term.gaps, wide.mass += q;
    });
  }
  math::RowSums<S> sums{0, 0, S(wide.gaps), S(wide.mass), S(wide.weight)};
  add_over_team<false>(plan.team, sums);
  sums.exps = 1;
  LossAndWeight<S> total = {};
  if (exists && plan.team.member() == 0) {
    total =
        finish_row(rows, at, own, sums, [&](int64_t c) { return math::log(rows.logit(at, c)); });
  }
  finish_block(rows, total, totals);
}

constexpr int kTotalsPerThread = 16;

// Each block adds up a run of totals, into `next` or, if it is the only one, into the loss.
template <class S>
__global__ void __launch_bounds__(kThreads)
    add_totals(const LossAndWeight<double>* totals, int64_t count, LossAndWeight<double>* next,
               bool mean, void* loss, DType dtype, S* mean_factor) {
  const int64_t first = int64_t(blockIdx.x) * kThreads * kTotalsPerThread + threadIdx.x;
  LossAndWeight<double> terms[kTotalsPerThread] = {}, sum = {};
#pragma unroll
  for (int i = 0; i < kTotalsPerThread; ++i) {
    if (first + i * kThreads < count) terms[i] = load(totals + first + i * kThreads);
  }
#pragma unroll
  for (const auto& term : terms) sum = {sum.v[0] + term.v[0], sum.v[1] + term.v[1]};
  sum = Team{0, kThreadBits}.sum(sum);
  if (threadIdx.x > 0) return;
  if (next) return store(next + blockIdx.x, sum);
  const double factor = mean ? math::mean_factor(sum.v[1]) : 1;
  store_scalar(loss, dtype, 0, sum.v[0] * factor);
  if (mean_factor) *mean_factor = factor;
}

template <class T>
void cross_entropy(const CrossEntropyJob& job, Context& context) {
  using S = Acc<T>;
  Rows<S> rows(job);
  if (job.is_run) rows.mean_factor = nullptr;
  const bool uniform = rows.target.uniform;
  int64_t count = 0;
  LossAndWeight<double>* totals = nullptr;
  const auto make_totals = [&](int64_t blocks) {
    if (job.total) totals = context.scratch_for<LossAndWeight<double>>(count = blocks);
  };

  if (!job.softmax) {
    const ProbabilityRows cut(job);
    make_totals(cut.blocks);
    launch(probability_rows_kernel<S>, cut.blocks, context, rows, cut, totals);
  } else if (const auto plan = ShortRows::plan(job, sizeof(T), false)) {
    make_totals(plan->blocks);
    launch(uniform ? short_rows_kernel<T, true> : short_rows_kernel<T, false>, plan->blocks,
           context, rows, *plan, totals);
  } else {
    const LongRows cut(job, kPack<T>);
    const int64_t merging_blocks = ceil_div(job.map.numel * kWarp, kThreads);
    auto* parts =
        cut.parts > 1 ? context.scratch_for<math::RowSums<S>>(cut.parts * job.map.numel) : nullptr;
    make_totals(parts ? merging_blocks : cut.blocks());
    launch(uniform ? long_rows_kernel<T, true> : long_rows_kernel<T, false>, cut.blocks(), context,
           rows, cut, parts, totals);
    if (parts) launch(merge_parts<S>, merging_blocks, context, rows, parts, cut.parts, totals);
  }

  while (totals) {
    const int64_t blocks = ceil_div(count, kThreads * kTotalsPerThread);
    auto* next = blocks > 1 ? context.scratch_for<LossAndWeight<double>>(blocks) : nullptr;
    launch(add_totals<S>, blocks, context, totals, count, next, job.mean, job.total,
           job.total_dtype, rows.mean_factor);
    totals = next, count = blocks;
  }
}

}  // namespace

template <>
void run(const CrossEntropyJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    cross_entropy<typename decltype(type)::type>(job, context);
  });
}

}  // namespace tpo::cuda
