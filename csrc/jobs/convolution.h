// The job of a 2-D convolution for inference, with the work that usually follows it:
//
//   out = activation(convolution(x) + bias + residual) * scale + shift
//
// All tensors are float32, and have their channels last. A linear layer is the same job, with one
// row of pixels and a window of one.
//
// The weights have been laid out in advance, in *panels* of kPanel output channels, and the last
// panel is filled up with zeros. A *tap* is one position of the window.
#pragma once

#include "jobs/finish.h"
#include "math/window_axis.h"

namespace tpo {

struct ConvolutionJob {
  static constexpr int64_t kPanel = 16;
  static constexpr int64_t kWinogradPoints = 36;

  using Axis = math::WindowAxis;

  int64_t images, in_channels, out_channels;
  Axis down, across;
  bool is_depthwise;  // then each channel has a filter of its own, and there are no panels
  int64_t threads;

  const float* x;
  // A picture may come with its few channels first. Any other x has a channel_stride of 1.
  // Only a pointwise job may have gaps between its pixels.
  int64_t channel_stride, pixel_stride;
  // (panels, taps, in_channels, kPanel), or (taps, channels) if depthwise.
  const float* weight;
  // Null, or the 3x3 weights transformed as in winograd.h: (36, panels, in_channels, kPanel).
  const float* winograd;
  const float* bias;
  const float* residual;  // null, or like out
  float* out;

  Finish finish;

  // Makes it a linear layer's.
  void take_rows(int64_t rows, int64_t row_stride) {
    images = 1;
    down = {.in = 1, .out = 1, .taps = 1, .stride = 1, .padding = 0, .dilation = 1};
    across = {.in = rows, .out = rows, .taps = 1, .stride = 1, .padding = 0, .dilation = 1};
    channel_stride = 1;
    pixel_stride = row_stride;
  }

  bool is_pointwise() const {
    return !is_depthwise && down.is_one_to_one() && across.is_one_to_one();
  }
  bool suits_winograd() const {
    return !is_depthwise && down.taps == 3 && across.taps == 3 && down.stride * across.stride == 1;
  }
  // Unless it has weights for Winograd's method.
  bool may_have_channels_first() const { return !is_depthwise && in_channels <= 4; }

  TPO_INLINE int64_t out_pixels() const { return images * down.out * across.out; }
  TPO_INLINE const float* image(int64_t index) const {
    return x + index * down.in * across.in * in_channels;
  }
};

}  // namespace tpo
