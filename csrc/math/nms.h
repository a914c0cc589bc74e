// The formulas of non-maximum suppression (NMS), for both devices. S is float or double, and V is
// S or a SIMD vector of it.
//
// Each class of each image is searched on its own. Its candidates are the boxes that score above
// score_threshold, best first, and cut to nms_top_k. "Earlier" below means earlier in that order.
//
// Greedy NMS keeps a candidate unless its IoU with an earlier kept one is above a threshold.
//
// Matrix NMS lowers ("decays") scores instead. Let max_iou[i] be candidate i's largest IoU with any
// earlier one. The score of candidate j is multiplied by the minimum of 1 and, for each earlier i,
//
//   linear:    (1 - iou[i,j]) / (1 - max_iou[i])
//   gaussian:  exp((max_iou[i]^2 - iou[i,j]^2) * sigma)
//
// so a box that is itself a likely duplicate does less harm. Candidate j survives if its decayed
// score is above post_threshold.
//
// An image's detections are the best keep_top_k survivors of all its classes.
//
// In both methods a candidate affects only later ones of its class. That lets a kernel stop as soon
// as no later candidate could be among the detections. The exception is matrix NMS with a negative
// score_threshold, since decay moves a negative score up, towards 0.
#pragma once

#include "jobs/nms.h"
#include "math/primitives.h"

namespace tpo::math {

template <class V>
struct Rectangle {
  V x1, y1, x2, y2, area;
};

// What a side's length adds to x2 - x1. Coordinates that count pixels include both ends.
template <class S>
TPO_INLINE S side_offset(const NmsJob& job) {
  return S(!job.normalized);
}

template <class S>
TPO_INLINE Rectangle<S> rectangle(S x1, S y1, S x2, S y2, S side_offset) {
  const bool is_inverted = x2 < x1 || y2 < y1;
  const S area = is_inverted ? S(0) : (x2 - x1 + side_offset) * (y2 - y1 + side_offset);
  return {x1, y1, x2, y2, area};
}

// In Paddle's order of operations, so that an IoU on a threshold falls on the same side.
template <class V>
TPO_INLINE V iou(const Rectangle<V>& a, const Rectangle<V>& b, V side_offset) {
  const V width = at_most(a.x2, b.x2) - at_least(a.x1, b.x1) + side_offset;
  const V height = at_most(a.y2, b.y2) - at_least(a.y1, b.y1) + side_offset;
  const V intersection = width * height;
  const auto disjoint = (b.x1 > a.x2) | (b.x2 < a.x1) | (b.y1 > a.y2) | (b.y2 < a.y1);
  return unless(disjoint, intersection / (a.area + b.area - intersection));
}

// Greedy NMS: Paddle's adaptive IoU threshold, which shrinks after each kept box while above 0.5.
template <class S>
TPO_INLINE S threshold_after_keeping(S threshold, S eta) {
  return eta < 1 && threshold > S(0.5) ? threshold * eta : threshold;
}

// Matrix NMS: takes one more IoU into max_iou. A NaN is ignored.
template <class V>
TPO_INLINE V update_max_iou(V max_iou, V iou) {
  return where(iou > max_iou, iou, max_iou);
}

// Matrix NMS: the decay of one score, as a running minimum with one term for each earlier box.
// A linear term is the factor itself. A gaussian term is only the factor's exponent: exp is
// increasing, so it is enough to apply it once, to the minimum.
template <class S>
struct Decay {
  bool gaussian;
  S sigma;

  TPO_INLINE explicit Decay(const NmsJob::MatrixOptions& options)
      : gaussian(options.gaussian), sigma(options.sigma) {}

  // Where the minimum starts: the term that stands for a factor of 1.
  TPO_INLINE S neutral_term() const { return gaussian ? 0 : 1; }

  // Takes in an earlier box, given the IoU with it and its own max_iou. A NaN term is ignored.
  template <class V>
  TPO_INLINE V update_min_term(V min_term, V iou, V max_iou) const {
    const V term =
        gaussian ? (max_iou * max_iou - iou * iou) * V(sigma) : (V(1) - iou) / (V(1) - max_iou);
    return where(term < min_term, term, min_term);
  }

  TPO_INLINE S decayed_score(S score, S min_term) const {
    return score * (gaussian ? std::exp(min_term) : min_term);
  }
};

// Whether `a` is a better candidate than `b`. No two candidates of an image are equal in this
// order, so a result does not depend on the order in which they were found.
struct BestFirst {
  template <class S>
  TPO_INLINE bool operator()(const Candidate<S>& a, const Candidate<S>& b) const {
    if (a.score != b.score) return a.score > b.score;
    if (a.label != b.label) return a.label < b.label;
    return a.tie_break < b.tie_break;
  }
};

// The order of an image's rows in the result. Matrix NMS lists them best first. Greedy NMS lists
// them by class, and within a class best first or, in the two-stage form, by box.
struct ResultOrder {
  bool by_class;
  bool by_box;

  TPO_INLINE explicit ResultOrder(const NmsJob& job)
      : by_class(job.is_greedy()), by_box(job.inputs.is_two_stage()) {}

  template <class S>
  TPO_INLINE bool operator()(const Candidate<S>& a, const Candidate<S>& b) const {
    if (by_class && a.label != b.label) return a.label < b.label;
    if (by_box) return a.box < b.box;
    return BestFirst{}(a, b);
  }
};

// The row of a detection's box in bboxes.reshape(-1, 4).
template <class S>
TPO_INLINE int32_t flat_box_index(const DetectionInputs& inputs, int64_t image,
                                  const Candidate<S>& detection) {
  if (inputs.is_two_stage()) return detection.box * inputs.classes + detection.label;
  return image * inputs.boxes + detection.box;
}

}  // namespace tpo::math
