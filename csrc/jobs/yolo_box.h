// The job of yolo_box, which decodes a YOLOv3 head into boxes and scores.
//
// The input x is (images, channels, height, width), and a cell is one (row, column) of its grid.
// Each anchor predicts one box in each cell, with the channels of `Channel`. With iou_aware, one
// channel of predicted IoU for each anchor comes before all of those. A *plane* is the cells of one
// anchor in one image, and the outputs list the predictions plane by plane.
#pragma once

#include "core/dtype.h"

namespace tpo {

struct YoloBoxJob {
  static constexpr int kMaxAnchors = 64;  // they are passed by value, as a kernel's argument
  enum Channel { kX, kY, kWidth, kHeight, kObjectness, kFirstClass };

  int64_t images, anchors, classes, height, width;

  DType dtype;  // of x
  const void* x;
  int64_t image_stride, channel_stride, cell_stride;

  DType size_dtype;
  const void* image_sizes;  // contiguous (images, 2): the height and then the width, in pixels

  // Both are contiguous, and in the type to compute in.
  void* boxes;   // (images, anchors, cells, 4) as x1, y1, x2, y2
  void* scores;  // (images, anchors, cells, classes)

  double conf_threshold;  // a cell with a lower confidence gets a box and scores of 0
  double scale_xy;        // stretches the range of a box's centre within its cell
  double iou_factor;      // the predicted IoU's weight in the confidence
  bool clip_boxes;
  bool iou_aware;
  // Each anchor's width and height, as fractions of those of the network's input.
  double anchor_fractions[kMaxAnchors][2];

  TPO_INLINE int64_t cells() const { return height * width; }

  // The offset in x of the first channel of a plane.
  TPO_INLINE int64_t plane_offset(int64_t image, int64_t anchor) const {
    const int64_t iou_channels = iou_aware ? anchors : 0;
    const int64_t channel = iou_channels + anchor * (kFirstClass + classes);
    return image * image_stride + channel * channel_stride;
  }

  // The offset in x of a plane's predicted IoUs.
  TPO_INLINE int64_t iou_offset(int64_t image, int64_t anchor) const {
    return image * image_stride + anchor * channel_stride;
  }
};

}  // namespace tpo
