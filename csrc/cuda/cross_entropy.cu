#include "cuda/cross_entropy_rows.cuh"

namespace tpo::cuda {
namespace {

// Writes a row's results, and leaves the block's total loss and weight in `totals`. Every thread
// of the block calls it; `owns_row` is true for one thread of each row.
template <class S>
__device__ __forceinline__ void finish_row(const Rows<S>& rows, const RowOffsets& at, int64_t own,
                                           bool owns_row, math::RowSums<S> sums, S* totals) {
  S loss = 0, weight = 0, factor = 0;
  if (owns_row) {
    TPO_DEVICE_CHECK(own != math::kBadClass,
                     "cross_entropy: label should hold class indices or ignore_index");
    if (own >= 0) {
      const Operand& logits = rows.map.in[In::kLogits];
      if (!rows.soft) {
        const S x =
            load_floating<S>(logits.data, logits.dtype, at.logits + own * rows.logit_stride);
        sums.add_class(x, rows.target.keep, rows.target.weight ? rows.target.weight[own] : S(1));
      }
      if (!rows.target.weight) sums.weight = 1;
      loss = sums.loss(), weight = sums.weight, factor = sums.softmax_factor();
    }
    const Operand& out = rows.map.out[0];
    if (out.data) store_scalar(out.data, out.dtype, at.out, loss);
    if (rows.statistics) {
      rows.statistics[Statistic::kMax * rows.map.numel + at.number] = sums.max;
      rows.statistics[Statistic::kSoftmaxFactor * rows.map.numel + at.number] = factor;
      rows.statistics[Statistic::kWeight * rows.map.numel + at.number] = weight;
    }
  }
  if (!totals) {
    if (global_thread() == 0 && rows.statistics) {
      rows.statistics[Statistic::kStatistics * rows.map.numel] = 1;
    }
    return;
  }
  const Team block{0, kThreadBits};
  loss = block.sum(loss), weight = block.sum(weight);
  if (threadIdx.x == 0)
    totals[2 * int64_t(blockIdx.x)] = loss, totals[2 * int64_t(blockIdx.x) + 1] = weight;
}

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    cross_entropy_kernel(const __grid_constant__ Rows<Acc<T>> rows, math::RowSums<Acc<T>>* parts,
                         Acc<T>* totals) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const auto [part, row_block] = rows.row_blocks(blockIdx.x);
  const int64_t row = row_block * rows.team.per_block() + rows.team.number();
  const RowOffsets at = rows.locate(row);
  const int64_t own = row < rows.map.numel ? rows.class_of(at) : math::kIgnored;

  math::RowSums<S> sums{math::kNoMaximum<S>};
  const auto add_pack = [&](Span span, const Pack<S, N>& x) {
    S top = x.v[0];
#pragma unroll
    for (int i = 1; i < N; ++i) top = std::fmax(top, x.v[i]);
    if (top > sums.max) sums.raise_max(top);
    // A pack is summed apart, which keeps the chains of additions short.
    math::RowSums<S> pack{sums.max};
    if constexpr (Uniform) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i < span.count) pack.add_uniform(x.v[i], rows.target.smoothing);
      }
      pack.mass = rows.target.smoothing * span.count;
      if (rows.target.smoothing == 0) pack.gaps = 0;
    } else {
      const Pack<S, N> q = rows.template q_of<T, N>(at, span);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i >= span.count) continue;
        pack.add(x.v[i], q.v[i]);
        if (rows.target.weight) pack.weight += q.v[i] * rows.target.weight[span.first + i];
      }
    }
    sums.add_sums(pack);
  };
  if (own >= 0)
    for_each_pack<T>(rows, at, part, rows.logit_stride == 1 ? at.logits % N : 0, add_pack);

  sums.raise_max(rows.team.reduce(sums.max, [](S a, S b) { return std::fmax(a, b); }));
  sums.exps = rows.team.sum(sums.exps);
  sums.gaps = rows.team.sum(sums.gaps);
  sums.mass = rows.team.sum(sums.mass);
  if (!Uniform) sums.weight = rows.team.sum(sums.weight);

  const bool owns_row = row < rows.map.numel && rows.team.member() == 0;
  if (!parts) return finish_row(rows, at, own, owns_row, sums, totals);
  if (owns_row) parts[part * rows.map.numel + row] = sums;
}

template <class S>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    merge_parts(const __grid_constant__ Rows<S> rows, const math::RowSums<S>* parts, S* totals) {
  const int64_t row = global_thread();
  const bool exists = row < rows.map.numel;
  const RowOffsets at = rows.locate(row);
  math::RowSums<S> sums{math::kNoMaximum<S>};
  for (int64_t part = 0; exists && part < rows.parts; ++part) {
    math::RowSums<S> next = parts[part * rows.map.numel + row];
    next.max > sums.max ? sums.raise_max(next.max) : next.raise_max(sums.max);
    sums.add_sums(next);
  }
  finish_row(rows, at, exists ? rows.class_of(at) : math::kIgnored, exists, sums, totals);
}

template <class S>
__global__ void __launch_bounds__(kThreads)
    sum_blocks(const S* totals, int64_t blocks, bool mean, void* out, DType dtype, S* factor_out) {
  double loss = 0, weight = 0;
  for (int64_t block = threadIdx.x; block < blocks; block += kThreads) {
    loss += totals[2 * block];
    weight += totals[2 * block + 1];
  }
  const Team all{0, kThreadBits};
  loss = all.sum(loss), weight = all.sum(weight);
  if (threadIdx.x > 0) return;
  const double factor = mean ? math::mean_factor(weight) : 1;
  store_scalar(out, dtype, 0, loss * factor);
  if (factor_out) *factor_out = factor;
}

}  // namespace

template <>
void run(const CrossEntropyJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    using S = Acc<T>;
    using Sums = math::RowSums<S>;
    const Rows<S> rows(job, kPack<T>);
    const int64_t count = job.map.numel;
    const bool merges = rows.parts > 1;
    const int64_t last_blocks = merges ? ceil_div(count, kThreads) : rows.row_blocks.size;
    Sums* parts = nullptr;
    S* totals = nullptr;
    if (merges) parts = static_cast<Sums*>(context.scratch(rows.parts * count * sizeof(Sums)));
    if (job.total) totals = static_cast<S*>(context.scratch(2 * last_blocks * sizeof(S)));

    launch(rows.target.uniform ? cross_entropy_kernel<T, true> : cross_entropy_kernel<T, false>,
           rows.row_blocks.size * rows.parts, context, rows, parts, totals);
    if (merges) launch(merge_parts<S>, last_blocks, context, rows, parts, totals);
    if (job.total) {
      S* factor = rows.statistics ? rows.statistics + Statistic::kStatistics * count : nullptr;
      launch(sum_blocks<S>, 1, context, totals, last_blocks, job.mean, job.total, job.total_dtype,
             factor);
    }
  });
}

}  // namespace tpo::cuda
