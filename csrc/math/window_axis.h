// How the window of a convolution moves down the rows of a map, or along them.
#pragma once

#include "core/dtype.h"

namespace tpo::math {

struct WindowAxis {
  int64_t in, out;  // pixels
  int64_t taps, stride, padding, dilation;

  TPO_INLINE bool is_valid() const {
    constexpr int64_t kMostOption = 1 << 20;
    const int64_t least = min(min(taps, stride), min(padding + 1, dilation));
    return least >= 1 && max(max(taps, stride), max(padding, dilation)) <= kMostOption;
  }
  TPO_INLINE int64_t span() const { return (taps - 1) * dilation + 1; }
  TPO_INLINE bool fits() const { return in > 0 && in + 2 * padding >= span(); }
  TPO_INLINE int64_t pixels_that_fit() const { return (in + 2 * padding - span()) / stride + 1; }
  TPO_INLINE bool is_one_to_one() const { return taps == 1 && stride == 1 && padding == 0; }

  // Where a tap of an output pixel lies in the input. It may be in the padding.
  TPO_INLINE int64_t source(int64_t pixel, int64_t tap) const {
    return pixel * stride - padding + tap * dilation;
  }
  TPO_INLINE bool holds(int64_t position) const { return position >= 0 && position < in; }
  // Whether a pixel's window keeps clear of the padding.
  TPO_INLINE bool lies_inside(int64_t pixel) const {
    return source(pixel, 0) >= 0 && source(pixel, taps - 1) < in;
  }
  // The pixel after the last of those, if there is any.
  TPO_INLINE int64_t end_of_inside() const { return (in - 1 - source(0, taps - 1)) / stride + 1; }
};

}  // namespace tpo::math
