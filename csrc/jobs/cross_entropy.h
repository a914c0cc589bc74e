#pragma once

#include "jobs/map.h"

namespace tpo {

// Rows of `classes` logits. The Map walks the rows, and its operands point at class 0.
struct CrossEntropyRows {
  enum In { kLogits, kLabel, kRowNumber, kGrad };  // the strides of kRowNumber count rows densely
  // The statistics are these arrays of one number a row, then the factor that gives the mean.
  // Without class weights, kWeight is left out: over few classes it would be much of the traffic.
  enum Statistic { kMax, kSoftmaxFactor, kWeight };
  static constexpr int statistics_per_row(bool weighted) { return kWeight + weighted; }

  const Map& map;
  int64_t classes;
  int64_t logit_stride, label_stride, out_stride;  // from one class to the next
  bool soft;
  double epsilon;
  int64_t ignore_index;
  const void* prior;    // dense and in the type to compute in, or null
  const void* weight;   // the same
  void* statistics;     // in the type to compute in; may be null in forward
  bool softmax = true;  // or else the logits are probabilities
  // Whether other runs of classes complete these rows. The label `classes` then stands for any of
  // theirs, and forward writes each row's unfinished sums in place of its statistics.
  bool is_run = false;
  static constexpr int kSumsPerRow = 5;  // the fields of math::RowSums

  // Whether only the probability of each row's own class matters. Its gradient then comes zeroed.
  bool picks_only() const { return !softmax && !soft && epsilon == 0; }
  int64_t mean_factor_at() const { return statistics_per_row(weight) * map.numel; }
};

// out[0] is the loss of each row, or null if they are summed into `total`.
struct CrossEntropyJob : CrossEntropyRows {
  bool mean;
  void* total;
  DType total_dtype;
};

// out[0] is the gradient of the logits.
struct CrossEntropyGradJob : CrossEntropyRows {};

}  // namespace tpo
