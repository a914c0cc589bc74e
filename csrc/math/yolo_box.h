#pragma once

#include "jobs/yolo_box.h"
#include "math/sigmoid.h"

namespace tpo::math {

template <class V>
TPO_INLINE V iou_aware_confidence(V objectness, V iou, V factor) {
  return exp_nonpositive(times_or_zero(V(1) - factor, log_sigmoid(objectness)) +
                         times_or_zero(factor, log_sigmoid(iou)));
}

// A box's two edges along one axis of an image.
template <class S>
struct YoloAxis {
  S cell_size, anchor_size, last_pixel, scale, shift;
  bool clips;

  TPO_INLINE YoloAxis(const YoloBoxJob& job, S pixels, int64_t cells, S anchor_share)
      : cell_size(pixels / S(cells)),
        anchor_size(pixels * anchor_share),
        last_pixel(pixels - 1),
        scale(job.scale),
        shift((scale - 1) / 2),
        clips(job.clips) {}

  template <class V>
  TPO_INLINE Pair<V> edges(V cell, V offset, V log_size) const {
    const V centre = (cell + (sigmoid(offset) * V(scale) - V(shift))) * V(cell_size);
    const V half = exp_of_any(log_size) * V(anchor_size / 2);
    const V low = centre - half, high = centre + half;
    if (!clips) return {low, high};
    return {at_least(low, V(0)), at_most(high, V(last_pixel))};
  }
};

}  // namespace tpo::math
