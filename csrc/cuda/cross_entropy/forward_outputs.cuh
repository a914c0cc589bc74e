// What the forward kernels of cross entropy do with a row's sums.
//
// For a CrossEntropyShardJob they write the sums out. For a CrossEntropyJob they finish them into
// the row's loss and statistics. If the loss is reduced, each block also writes the total of its
// rows, and add_totals adds those up in a fixed order.
#pragma once

#include "cuda/cross_entropy/cross_entropy_rows.cuh"

namespace tpo::cuda {

// The loss and the weight of a row, or their totals over several. As a Pack, a Team can sum it.
template <class S>
using LossAndWeight = Pack<S, 2>;
constexpr int kLossIndex = 0;
constexpr int kWeightIndex = 1;

template <class S>
__device__ __forceinline__ LossAndWeight<S> add(const LossAndWeight<S>& a,
                                                const LossAndWeight<S>& b) {
  return {a.v[kLossIndex] + b.v[kLossIndex], a.v[kWeightIndex] + b.v[kWeightIndex]};
}

// Both jobs run the same kernels. A job sets its own outputs, and leaves the others null.
template <class S>
struct ForwardOutputs {
  // Of a CrossEntropyShardJob.
  S* row_sums = nullptr;
  // Of a CrossEntropyJob.
  CrossEntropyStatistics statistics = {};
  LossAndWeight<double>* block_totals = nullptr;  // if the loss is reduced
};

template <class S>
__device__ __forceinline__ void write_row_sums(const Rows<S>& rows, S* row_sums,
                                               const RowOffsets& offsets, int64_t label_class,
                                               math::RowSums<S> sums) {
  if (label_class < 0) sums = math::RowSums<S>::of_ignored_row();
  sums.for_each_field([&](int field, S value) {
    store(row_sums + field * rows.map.numel + offsets.number, value);
  });
}

template <class S>
__device__ __forceinline__ LossAndWeight<S> write_loss(const Rows<S>& rows,
                                                       const CrossEntropyStatistics& statistics,
                                                       const RowOffsets& offsets,
                                                       int64_t label_class, math::RowSums<S> sums) {
  const bool weighted = rows.target.weight;
  S loss = 0;
  S weight = 0;
  S softmax_factor = 0;
  if (label_class >= 0) {
    if (!weighted) sums.weight = 1;
    loss = sums.loss();
    weight = sums.weight;
    softmax_factor = sums.softmax_factor();
  }
  const Operand& out = rows.map.out[0];
  if (out.data) store_scalar(out.data, out.dtype, offsets.out, loss);
  if (statistics.max) {
    store(row_entry<S>(statistics.max, offsets), sums.max);
    store(row_entry<S>(statistics.softmax_factor, offsets), softmax_factor);
    if (weighted) store(row_entry<S>(statistics.weight, offsets), weight);
  }
  return {loss, weight};
}

// One thread calls this for each row, with the sums over its classes. It adds the label's class,
// whose logit it gets from logit_of(class), and returns the row's share of the block's total.
template <class S, class LogitOf>
__device__ __forceinline__ LossAndWeight<S> finish_row(const Rows<S>& rows,
                                                       const ForwardOutputs<S>& outputs,
                                                       const RowOffsets& offsets,
                                                       int64_t label_class, math::RowSums<S> sums,
                                                       const LogitOf& logit_of) {
  TPO_DEVICE_CHECK(label_class != math::kBadClass,
                   "cross_entropy: label should hold class indices or ignore_index");
  const S* class_weight = rows.target.weight;
  if (!rows.soft && rows.holds_class(label_class)) {
    sums.add_label_class(logit_of(label_class), rows.target.confidence,
                         class_weight ? class_weight[label_class] : S(1));
  }
  if (outputs.row_sums) {
    write_row_sums(rows, outputs.row_sums, offsets, label_class, sums);
    return {};
  }
  return write_loss(rows, outputs.statistics, offsets, label_class, sums);
}

// Every thread of the block calls this last, with the total of the rows that it finished.
template <class S>
__device__ __forceinline__ void finish_block(const ForwardOutputs<S>& outputs,
                                             LossAndWeight<S> thread_total) {
  if (outputs.block_totals) {
    const LossAndWeight<S> total = Team{0, kThreadBits}.sum(thread_total);
    if (threadIdx.x == 0) store(outputs.block_totals + blockIdx.x, cast_pack<double>(total));
  } else if (global_thread() == 0 && outputs.statistics.mean_factor) {
    // Without a reduction, no add_totals follows to write it.
    *static_cast<S*>(outputs.statistics.mean_factor) = 1;
  }
}

}  // namespace tpo::cuda
