// What every cross entropy kernel knows about the rows. A team of threads shares a row.
#pragma once

#include "cuda/common/class_index.cuh"
#include "cuda/common/reduce.cuh"

namespace tpo::cuda {

using In = CrossEntropyRows::In;
using Statistic = CrossEntropyRows::Statistic;

struct RowOffsets {
  int64_t logits = 0, label = 0, number = 0, grad = 0, out = 0;
};

template <class S>
struct Rows {
  Map map;
  Divider size[kMaxRank];
  int64_t classes, logit_stride, label_stride, out_stride, ignore_index;
  bool soft, is_run;
  math::SoftTarget<S> target;
  S *statistics, *mean_factor;

  explicit Rows(const CrossEntropyRows& job)
      : map(job.map),
        classes(job.classes),
        logit_stride(job.logit_stride),
        label_stride(job.label_stride),
        out_stride(job.out_stride),
        ignore_index(job.ignore_index),
        soft(job.soft),
        is_run(job.is_run),
        target(job),
        statistics(static_cast<S*>(job.statistics)),
        mean_factor(statistics ? statistics + job.mean_factor_at() : nullptr) {
    for (int d = 0; d < map.rank; ++d) size[d] = Divider(map.size[d]);
  }

  template <class Int>
  __device__ __forceinline__ RowOffsets moved(RowOffsets at, int d, Int steps) const {
    at.logits += steps * map.in[In::kLogits].stride[d];
    at.label += steps * map.in[In::kLabel].stride[d];
    at.number += steps * map.in[In::kRowNumber].stride[d];
    at.grad += steps * map.in[In::kGrad].stride[d];
    at.out += steps * map.out[0].stride[d];
    return at;
  }

  // From a running number over the dimensions from `first` on.
  __device__ __forceinline__ RowOffsets locate(int64_t number, int first = 0) const {
    if (map.rank == first + 1) return moved({}, first, number);
    RowOffsets at;
#pragma unroll 1
    for (int d = first; d < map.rank; ++d) {
      const auto [rest, index] = size[d](number);
      number = rest;
      at = moved(at, d, index);
    }
    return at;
  }

  // A row's class, or 0 for a distribution.
  __device__ __forceinline__ int64_t class_of(const RowOffsets& at) const {
    const Operand& label = map.in[In::kLabel];
    return soft ? 0 : load_class(label.data, label.dtype, at.label, classes + is_run, ignore_index);
  }

  __device__ __forceinline__ S logit(const RowOffsets& at, int64_t c) const {
    const Operand& logits = map.in[In::kLogits];
    return load_floating<S>(logits.data, logits.dtype, at.logits + c * logit_stride);
  }

  __device__ __forceinline__ S* statistic(int which, const RowOffsets& at) const {
    return statistics + which * map.numel + at.number;
  }
};

}  // namespace tpo::cuda
