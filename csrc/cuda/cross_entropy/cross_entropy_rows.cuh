// What every cross entropy kernel knows about the rows: the job's inputs, in a form that can be
// passed to a kernel by value, and the way from a row's number to its offset in each operand.
#pragma once

#include "cuda/common/class_index.cuh"
#include "cuda/common/reduce.cuh"

namespace tpo::cuda {

using In = CrossEntropyRows::In;

// Where a row's class 0 lies in each operand.
struct RowOffsets {
  int64_t logits = 0;
  int64_t label = 0;
  int64_t number = 0;  // in the arrays that have one number for each row
  int64_t grad = 0;
  int64_t out = 0;
};

template <class S>
struct Rows {
  Map map;
  Divider size[kMaxRank];  // of the Map's dimensions
  int64_t classes;
  int64_t logit_stride, label_stride, out_stride;
  ValidLabels valid_labels;
  bool soft;
  math::SoftTarget<S> target;

  explicit Rows(const CrossEntropyRows& job)
      : map(job.map),
        classes(job.classes),
        logit_stride(job.logit_stride),
        label_stride(job.label_stride),
        out_stride(job.out_stride),
        valid_labels(job.valid_labels),
        soft(job.soft),
        target(job) {
    for (int d = 0; d < map.rank; ++d) size[d] = Divider(map.size[d]);
  }

  // The offsets of the row that lies `steps` further along dimension `dim`.
  template <class Int>
  __device__ __forceinline__ RowOffsets advanced(RowOffsets offsets, int dim, Int steps) const {
    offsets.logits += steps * map.in[In::kLogits].stride[dim];
    offsets.label += steps * map.in[In::kLabel].stride[dim];
    offsets.number += steps * map.in[In::kRowNumber].stride[dim];
    offsets.grad += steps * map.in[In::kGrad].stride[dim];
    offsets.out += steps * map.out[0].stride[dim];
    return offsets;
  }

  // `number` is a flat index over the dimensions from `first_dim` on.
  __device__ __forceinline__ RowOffsets offsets_of(int64_t number, int first_dim = 0) const {
    if (map.rank == first_dim + 1) return advanced({}, first_dim, number);
    RowOffsets offsets;
#pragma unroll 1
    for (int dim = first_dim; dim < map.rank; ++dim) {
      const auto [outer, index] = size[dim](number);
      number = outer;
      offsets = advanced(offsets, dim, index);
    }
    return offsets;
  }

  // As from math::class_of(), so it is negative for a row that does not count. 0 for a soft label.
  __device__ __forceinline__ int64_t label_class(const RowOffsets& offsets) const {
    if (soft) return 0;
    const Operand& label = map.in[In::kLabel];
    return load_class(label.data, label.dtype, offsets.label, valid_labels.limit,
                      valid_labels.ignore_index);
  }

  // False for a row that does not count, and for a class of another shard.
  __device__ __forceinline__ bool holds_class(int64_t c) const { return c >= 0 && c < classes; }

  __device__ __forceinline__ S logit(const RowOffsets& offsets, int64_t c) const {
    const Operand& logits = map.in[In::kLogits];
    return load_floating<S>(logits.data, logits.dtype, offsets.logits + c * logit_stride);
  }
};

// A row's entry in one of the arrays of CrossEntropyStatistics.
template <class S>
__device__ __forceinline__ S* row_entry(void* array, const RowOffsets& offsets) {
  return static_cast<S*>(array) + offsets.number;
}

}  // namespace tpo::cuda
