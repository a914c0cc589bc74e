// The jobs of what lies between the convolutions of a prepared run. All tensors are float32.
#pragma once

#include "jobs/finish.h"

namespace tpo {

// out = a op b, over any strides. A stride of 0 broadcasts.
struct StridedJob {
  static constexpr int kRank = 6;
  enum Operator { kCopy, kAdd, kSubtract, kMultiply, kDivide };
  using PerDim = int64_t[kRank];

  Operator op;
  // The last dimension is a *row*. Along it, all but a copy have strides of 1, or of 0 in a or b.
  PerDim sizes;
  PerDim a_strides, b_strides, out_strides;
  const float *a, *b;
  float* out;
};

// Over `count` elements that lie side by side.
struct ActivationJob {
  int64_t count;
  Finish finish;
  const float* x;
  float* out;
};

// One result for each row of a dense matrix, or another row.
struct RowJob {
  enum Operator { kSum, kMean, kMax, kArgmax, kSoftmax, kLayerNorm };

  Operator op;
  int64_t rows, columns;
  const float* x;
  void* out;  // which holds int64 for kArgmax

  const float *weight, *bias;  // these three are the layer norm's
  float epsilon;
};

// Normalises each channel of each image, in a map that has its channels last.
struct InstanceNormJob {
  int64_t images, pixels, channels;
  float epsilon;
  const float *x, *weight, *bias;
  float* out;
};

// The mean or the maximum of each window of a map that has its channels last.
struct PoolJob {
  struct Window {
    int64_t begin, end;  // inside the map
    int64_t counted;     // what a mean divides by
  };

  struct Axis {
    int64_t in, out;
    int64_t taps;  // 0 for adaptive windows, which share out the map
    int64_t stride, padding;
    int64_t margin;  // the padding that a mean counts, at each end

    TPO_INLINE Window window(int64_t pixel) const {
      if (taps == 0) {
        const int64_t begin = pixel * in / out, end = ceil_div((pixel + 1) * in, out);
        return {begin, end, end - begin};
      }
      const int64_t begin = pixel * stride - padding, end = begin + taps;
      return {max(begin, int64_t{0}), min(end, in), min(end, in + margin) - max(begin, -margin)};
    }
  };

  bool takes_maximum;
  int64_t images, channels;
  Axis down, across;
  const float* x;
  float* out;
};

// Resizes a map that has its channels last, as torch's interpolate does.
struct ResizeJob {
  enum Method { kNearest, kLinearByEdges, kLinearByCorners };

  Method method;
  int64_t images, channels;
  int64_t in_height, in_width, height, width;
  const float* x;
  float* out;
};

}  // namespace tpo
