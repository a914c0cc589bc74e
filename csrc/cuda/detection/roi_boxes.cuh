// The first kernel of roi_align and of its gradient, which describes each box.
#pragma once

#include "cuda/common/pack.cuh"
#include "jobs/roi_align.h"

namespace tpo::cuda {
namespace {

template <class S>
struct Box {
  math::Roi<S> roi;
  int64_t image;
};

// Also checks box_ends. The assert ends the stream's work, so no later kernel sees bad ones.
template <class S>
__global__ void __launch_bounds__(kThreads)
    describe_boxes(const RoiAlignShape shape, Box<S>* boxes) {
  const int64_t index = global_thread();
  if (index < shape.images) {
    const int64_t end = shape.box_ends[index];
    const bool is_last = index == shape.images - 1;
    TPO_DEVICE_CHECK(end >= shape.first_box(index) && (!is_last || end == shape.boxes),
                     "roi_align: boxes_num should hold counts that add up to the boxes");
  }
  if (index >= shape.boxes) return;
  int64_t low = 0;  // a binary search for the first image that ends after this box
  int64_t high = shape.images - 1;
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    if (shape.box_ends[middle] > index) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  const S* coordinates = static_cast<const S*>(shape.coordinates) + 4 * index;
  boxes[index] = {math::Roi<S>::of(coordinates, shape.sampling), low};
}

template <class S>
const Box<S>* describe(const RoiAlignShape& shape, Context& context) {
  Box<S>* boxes = context.scratch_for<Box<S>>(shape.boxes);
  launch_over(describe_boxes<S>, max(shape.boxes, shape.images), context, shape, boxes);
  return boxes;
}

}  // namespace
}  // namespace tpo::cuda
