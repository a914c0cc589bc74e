// The row softmax loops. A team of threads shares a row, and each thread takes packs of classes.
//
// With dense classes a team is made of neighbouring threads. Otherwise neighbouring threads take
// neighbouring rows, which is what coalesces an (N, C, H, W) map. When there are too few rows to
// fill the GPU, each is cut into parts, and a second launch merges them.
#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "math/cross_entropy.h"

namespace tpo::cuda {
namespace {

using In = CrossEntropyRows::In;
using Statistic = CrossEntropyRows::Statistic;

struct RowOffsets {
  int64_t logits = 0, label = 0, number = 0, grad = 0, out = 0;
};

// The classes of one pack of a row. Packs are cut where the row's offset is a multiple of their
// size, so that rows of an odd length, as of 50,257, still load 128 bits at a time.
struct Span {
  int64_t first;
  int count;
};

template <class S>
struct Rows {
  Map map;
  Divider size[kMaxRank];
  int64_t classes, logit_stride, label_stride, out_stride;
  bool soft;
  double ignore_index;
  math::SoftTarget<S> target;
  S* statistics;

  Team team;
  int64_t packs, part_packs, parts;
  Divider row_blocks;

  Rows(const CrossEntropyRows& job, int pack)
      : map(job.map),
        classes(job.classes),
        logit_stride(job.logit_stride),
        label_stride(job.label_stride),
        out_stride(job.out_stride),
        soft(job.soft),
        ignore_index(job.ignore_index),
        target(job),
        statistics(static_cast<S*>(job.statistics)) {
    for (int d = 0; d < map.rank; ++d) size[d] = Divider(map.size[d]);
    packs = ceil_div(classes, pack);
    if (logit_stride == 1 || map.numel < kWarp) {
      const int bits = packs <= kWarp ? bits_for(packs) : greater(bits_for(packs / 8), 5);
      team = {0, lesser(bits, kThreadBits)};
    } else {
      const bool rows_suffice = map.numel >= kWantedBlocks * kThreads / 8;
      team = {kThreadBits - (rows_suffice ? 0 : lesser(bits_for(packs), 3)), kThreadBits};
    }
    row_blocks = Divider(ceil_div(map.numel, team.per_block()));
    const int64_t wanted_parts = ceil_div(kWantedBlocks / 4, row_blocks.size);
    part_packs = team.size() * greater<int64_t>(ceil_div(packs, team.size() * wanted_parts), 4);
    parts = ceil_div(packs, part_packs);
  }

  __device__ __forceinline__ RowOffsets locate(int64_t row) const {
    RowOffsets at;
#pragma unroll 1
    for (int d = 0; d < map.rank; ++d) {
      const auto [rest, index] = size[d](row);
      row = rest;
      at.logits += index * map.in[In::kLogits].stride[d];
      at.label += index * map.in[In::kLabel].stride[d];
      at.number += index * map.in[In::kRowNumber].stride[d];
      at.grad += index * map.in[In::kGrad].stride[d];
      at.out += index * map.out[0].stride[d];
    }
    return at;
  }

  // A row's class, or 0 for a distribution.
  __device__ __forceinline__ int64_t class_of(const RowOffsets& at) const {
    if (soft) return 0;
    const Operand& label = map.in[In::kLabel];
    return math::class_of(load_scalar<double>(label.data, label.dtype, at.label), classes,
                          ignore_index);
  }

  // Past the end of the row, the count is 0 or less.
  template <int N>
  __device__ __forceinline__ Span span(int64_t pack, int shift) const {
    const int64_t first = greater<int64_t>(pack * N - shift, 0);
    return {first, int(lesser(classes, (pack + 1) * N - shift) - first)};
  }

  // One more than `packs` in the last part, for the classes that a shift pushes out.
  __device__ __forceinline__ int64_t part_end(int64_t part) const {
    return part + 1 == parts ? packs + 1 : (part + 1) * part_packs;
  }

  // q for a span, without a class index's share.
  template <class T, int N>
  __device__ __forceinline__ Pack<S, N> q_of(const RowOffsets& at, Span span) const {
    Pack<S, N> q = splat<N>(target.smoothing);
    if (target.prior) {
      const Pack<S, N> prior = load_some<N>(target.prior + span.first, span.count);
#pragma unroll
      for (int i = 0; i < N; ++i) q.v[i] *= prior.v[i];
    }
    if (!soft) return q;
    const Operand& label = map.in[In::kLabel];
    const int64_t offset = at.label + span.first * label_stride;
    const auto add = [&](auto* values) {
      const auto y = cast_pack<S>(load_some<N>(values + offset, span.count, label_stride));
#pragma unroll
      for (int i = 0; i < N; ++i) q.v[i] = math::multiply_add(target.keep, y.v[i], q.v[i]);
    };
    if (label.dtype == Types::of<T>) {
      add(static_cast<const T*>(label.data));
    } else if (label.dtype == DType::F32) {
      add(static_cast<const float*>(label.data));
    } else {
#pragma unroll 1
      for (int k = 0; k < span.count; ++k) {
        const S y = load_scalar<S>(label.data, label.dtype, offset + k * label_stride);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          if (i == k) q.v[i] = math::multiply_add(target.keep, y, q.v[i]);
        }
      }
    }
    return q;
  }
};

// Calls body(span, logits) for each of a thread's packs, loading the next while it runs.
template <class T, class Body>
__device__ __forceinline__ void for_each_pack(const Rows<Acc<T>>& rows, const RowOffsets& at,
                                              int64_t part, int shift, const Body& body) {
  const T* x = static_cast<const T*>(rows.map.in[In::kLogits].data) + at.logits;
  const int64_t end = rows.part_end(part);
  int64_t pack = part * rows.part_packs + rows.team.member();
  Packed<T> next;
  Span span;
  const auto fetch = [&] {
    span = pack < end ? rows.template span<kPack<T>>(pack, shift) : Span{0, 0};
    if (span.count > 0)
      next.load(x + span.first * rows.logit_stride, span.count, rows.logit_stride);
    pack += rows.team.size();
  };
  for (fetch(); span.count > 0;) {
    const Packed<T> current = next;
    const Span current_span = span;
    fetch();
    body(current_span, current.values());
  }
}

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
    softmax_kernel(const __grid_constant__ Rows<Acc<T>> rows, math::RowSums<Acc<T>>* parts,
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

template <class T, bool Uniform>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    softmax_grad_kernel(const __grid_constant__ Rows<Acc<T>> rows) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const auto [part, row_block] = rows.row_blocks(blockIdx.x);
  const int64_t row = row_block * rows.team.per_block() + rows.team.number(),
                count = rows.map.numel;
  if (row >= count) return;
  const RowOffsets at = rows.locate(row);
  const int64_t own = rows.class_of(at);
  const Operand& upstream = rows.map.in[In::kGrad];
  const S grad = load_floating<S>(upstream.data, upstream.dtype, at.grad) *
                 rows.statistics[Statistic::kStatistics * count];
  const S max = rows.statistics[Statistic::kMax * count + at.number];
  const S factor = grad * rows.statistics[Statistic::kSoftmaxFactor * count + at.number];
  const S weight = grad * rows.statistics[Statistic::kWeight * count + at.number];
  T* out = static_cast<T*>(rows.map.out[0].data) + at.out;

  const int shift = rows.out_stride == 1 ? at.out % N : 0;
  for_each_pack<T>(rows, at, part, shift, [&](Span span, Pack<S, N> x) {
    Pack<S, N> q = splat<N>(rows.target.smoothing);
    if constexpr (!Uniform) q = rows.template q_of<T, N>(at, span);
    if (!rows.soft && uint64_t(own - span.first) < N) {
#pragma unroll
      for (int i = 0; i < N; ++i) q.v[i] += int(own - span.first) == i ? rows.target.keep : S(0);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x.v[i] = own < 0 ? S(0) : math::logit_grad(x.v[i], q.v[i], max, factor, weight);
    }
    store_some(out + span.first * rows.out_stride, cast_pack<T>(x), span.count, rows.out_stride);
  });
}

void cross_entropy(const CrossEntropyJob& job, Context& context) {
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

    launch(rows.target.uniform ? softmax_kernel<T, true> : softmax_kernel<T, false>,
           rows.row_blocks.size * rows.parts, context, rows, parts, totals);
    if (merges) launch(merge_parts<S>, last_blocks, context, rows, parts, totals);
    if (job.total) {
      S* factor = rows.statistics ? rows.statistics + Statistic::kStatistics * count : nullptr;
      launch(sum_blocks<S>, 1, context, totals, last_blocks, job.mean, job.total, job.total_dtype,
             factor);
    }
  });
}

void cross_entropy_grad(const CrossEntropyGradJob& job, Context& context) {
  Types::visit_floating(job.map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Rows<Acc<T>> rows(job, kPack<T>);
    launch(rows.target.uniform ? softmax_grad_kernel<T, true> : softmax_grad_kernel<T, false>,
           rows.row_blocks.size * rows.parts, context, rows);
  });
}

const bool registered = register_cuda(cross_entropy, cross_entropy_grad);

}  // namespace
}  // namespace tpo::cuda
