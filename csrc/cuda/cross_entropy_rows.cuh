// How the cross entropy kernels walk their rows.
//
// A team of threads shares a row, and each thread takes packs of classes.
//
// With dense classes a team is made of neighbouring threads. Otherwise neighbouring threads take
// neighbouring rows, which is what coalesces an (N, C, H, W) map. When there are too few rows to
// fill the GPU, each is cut into parts, and a second launch merges them.
#pragma once

#include "cuda/pack.cuh"
#include "cuda/reduce.cuh"
#include "math/cross_entropy.h"

namespace tpo::cuda {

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

}  // namespace tpo::cuda
