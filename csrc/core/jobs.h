// What an operator hands to a device: checked, non-empty work, as plain pointers and sizes.
#pragma once

#include "core/dtype.h"

namespace tpo {

constexpr int kMaxRank = 25;  // after merging dimensions; the limit of torch's CUDA loops
constexpr int kMaxInputs = 4;
constexpr int kMaxOutputs = 2;

struct Operand {
  void* data;  // a null input reads as 1, and a null output is not written
  DType dtype;
  int64_t stride[kMaxRank];  // in elements, and 0 where the operand is expanded
};

// Operands over one index space. Dimension 0 is the innermost. Outputs are dense in that order,
// except for out[summed], which is added up over the dimensions where its stride is 0.
struct Map {
  int rank;
  int64_t size[kMaxRank];
  int64_t numel;
  DType dtype;  // of the main operands; decides the type to compute in
  Operand in[kMaxInputs];
  Operand out[kMaxOutputs];
  int summed;    // or -1
  double scale;  // applied to the finished sums
};

template <class Formula>
struct MapJob {
  Formula formula;
  const Map& map;
};

template <class Formula>
struct SumJob {
  Formula formula;
  const Map& map;
};

// The wide side is dense (rows, groups, inner); the narrow side and the index are (rows, inner).
struct Pools {
  DType dtype;
  int64_t rows, groups, inner;

  static constexpr int64_t kMaxByteGroups = 256;
  TPO_INLINE bool byte_index() const { return groups <= kMaxByteGroups; }  // otherwise int64
};

struct MaxoutJob {
  Pools pools;
  const void* x;
  void* out;
  void* index;  // may be null
};

struct MaxoutGradJob {
  Pools pools;
  const void* grad;
  const void* index;
  void* grad_x;
};

// Dense (rows, classes) smoothed one-hot rows from dense class indices.
struct SmoothIndicesJob {
  DType dtype, label_dtype;
  int64_t rows, classes;
  double epsilon;
  const void* label;
  const void* prior;  // dense and in the type to compute in, or null
  void* out;
};

// A dense tensor in any order of dimensions. All sizes count elements.
struct TemporalShiftJob {
  DType dtype;
  int64_t numel;
  int64_t frames, frame_size;             // a position's frame is position / frame_size % frames
  int64_t first_end, second_end, period;  // its channels follow from its phase, position % period
  int direction;                          // the frame that the first channels read: -1 or 1
  const void* x;
  void* out;

  TPO_INLINE int step(int64_t phase) const {
    return phase < first_end ? direction : phase < second_end ? -direction : 0;
  }
  TPO_INLINE int64_t run_end(int64_t phase) const {
    return phase < first_end ? first_end : phase < second_end ? second_end : period;
  }
  TPO_INLINE bool in_clip(int64_t frame) const { return frame >= 0 && frame < frames; }
};

// Rows of `classes` logits. The Map walks the rows, and its operands point at class 0.
struct CrossEntropyRows {
  enum In { kLogits, kLabel, kRowNumber, kGrad };  // the strides of kRowNumber count rows densely
  // The statistics are these three arrays of one number a row, then the factor that gives the mean.
  enum Statistic { kMax, kSoftmaxFactor, kWeight, kStatistics };

  const Map& map;
  int64_t classes;
  int64_t logit_stride, label_stride, out_stride;  // from one class to the next
  bool soft;
  double epsilon, ignore_index;
  const void* prior;   // dense and in the type to compute in, or null
  const void* weight;  // the same
  void* statistics;    // in the type to compute in; may be null in forward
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
