// roi_align, which math/roi_align.h defines, and its gradient.
//
// The map is x or its gradient: (images, channels, height, width), contiguous or channels last.
// The pooled tensor is the result or its gradient: (boxes, channels, rows, columns), contiguous.
#pragma once

#include "math/roi_align.h"

namespace tpo {

struct RoiAlignShape {
  DType dtype;
  int64_t images;
  int64_t channels;
  int64_t boxes;
  bool channels_last;  // of the map
  math::RoiSampling sampling;
  const void* coordinates;  // (boxes, 4), in the type to compute in
  // For each image, the number of boxes up to its last. CUDA's loops must check these, since
  // the operator does not wait for counts that lie on a GPU.
  const int64_t* box_ends;

  TPO_INLINE int64_t pixels() const { return int64_t(sampling.height) * sampling.width; }
  TPO_INLINE int64_t bins() const { return int64_t(sampling.rows) * sampling.columns; }
  TPO_INLINE int64_t first_box(int64_t image) const { return image ? box_ends[image - 1] : 0; }

  // The strides of the map.
  TPO_INLINE int64_t channel_stride() const { return channels_last ? 1 : pixels(); }
  TPO_INLINE int64_t pixel_stride() const { return channels_last ? channels : 1; }

  TPO_INLINE int64_t map_offset(int64_t image, int64_t channel, int64_t pixel) const {
    return image * channels * pixels() + channel * channel_stride() + pixel * pixel_stride();
  }

  TPO_INLINE int64_t pooled_offset(int64_t box, int64_t channel, int64_t bin) const {
    return (box * channels + channel) * bins() + bin;
  }
};

// The map may have no pixels.
struct RoiAlignJob {
  RoiAlignShape shape;
  const void* x;
  void* out;
};

// There may be no boxes.
struct RoiAlignGradJob {
  RoiAlignShape shape;
  const void* grad;
  void* grad_x;
};

}  // namespace tpo
