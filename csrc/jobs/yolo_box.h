#pragma once

#include "core/dtype.h"

namespace tpo {

// A plane is the cells of one anchor in one image. The outputs are dense, in the type to compute
// in.
struct YoloBoxJob {
  static constexpr int kMaxAnchors = 64;
  enum Channel { kX, kY, kWidth, kHeight, kObjectness, kFirstClass };

  DType dtype, size_dtype;
  int64_t images, anchors, classes, height, width;
  const void* x;
  int64_t image_stride, channel_stride, cell_stride;
  const void* image_sizes;  // dense (images, 2): height, then width
  void *boxes, *scores;
  double threshold, scale, iou_factor;
  bool clips, iou_aware;
  double anchor_shares[kMaxAnchors][2];  // of the width and the height of the network's input

  TPO_INLINE int64_t cells() const { return height * width; }

  // These two are offsets into x.
  TPO_INLINE int64_t plane(int64_t image, int64_t anchor) const {
    const int64_t channel = (iou_aware ? anchors : 0) + anchor * (kFirstClass + classes);
    return image * image_stride + channel * channel_stride;
  }
  TPO_INLINE int64_t iou_plane(int64_t image, int64_t anchor) const {
    return image * image_stride + anchor * channel_stride;
  }
};

}  // namespace tpo
