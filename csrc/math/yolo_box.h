// The formulas of yolo_box, for both devices. S is float or double, and V is S or a SIMD vector of
// it. A cell's confidence is sigmoid(objectness), and its score for a class is the confidence times
// the sigmoid of that class's logit.
#pragma once

#include "jobs/yolo_box.h"
#include "math/sigmoid.h"

namespace tpo::math {

// The confidence with iou_aware: sigmoid(objectness)^(1 - factor) * sigmoid(iou)^factor.
template <class V>
TPO_INLINE V iou_aware_confidence(V objectness, V iou, V factor) {
  return exp_nonpositive(times_or_zero(V(1) - factor, log_sigmoid(objectness)) +
                         times_or_zero(factor, log_sigmoid(iou)));
}

// Decodes one anchor's boxes along one axis of an image, x or y. The sizes are in pixels.
template <class S>
struct YoloAxis {
  S cell_size;
  S anchor_size;
  S last_pixel;
  S scale;
  S shift;  // keeps the scaled range of a centre in the middle of its cell
  bool clips;

  // `pixels` and `cells` are the lengths of the image and of the grid along this axis.
  TPO_INLINE YoloAxis(const YoloBoxJob& job, S pixels, int64_t cells, S anchor_fraction)
      : cell_size(pixels / S(cells)),
        anchor_size(pixels * anchor_fraction),
        last_pixel(pixels - 1),
        scale(job.scale_xy),
        shift((scale - 1) / 2),
        clips(job.clip_boxes) {}

  // A box's low and high edge. For the x axis, the arguments are the cell's column, tx and tw.
  template <class V>
  TPO_INLINE Pair<V> edges(V cell, V centre_logit, V log_size) const {
    const V centre = (cell + (sigmoid(centre_logit) * V(scale) - V(shift))) * V(cell_size);
    const V half_size = exp_of_any(log_size) * V(anchor_size / 2);
    const V low = centre - half_size;
    const V high = centre + half_size;
    if (!clips) return {low, high};
    return {at_least(low, V(0)), at_most(high, V(last_pixel))};
  }
};

}  // namespace tpo::math
