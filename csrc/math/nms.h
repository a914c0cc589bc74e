// What both devices compute for non-maximum suppression. V is a scalar or a vector.
#pragma once

#include "jobs/nms.h"
#include "math/primitives.h"

namespace tpo::math {

template <class V>
struct Rectangle {
  V x1, y1, x2, y2, area;
};

// `extra` is 1 for coordinates that count pixels, and else 0.
template <class S>
TPO_INLINE Rectangle<S> rectangle(S x1, S y1, S x2, S y2, S extra) {
  return {x1, y1, x2, y2, x2 < x1 || y2 < y1 ? S(0) : (x2 - x1 + extra) * (y2 - y1 + extra)};
}

// In Paddle's order of operations, so that an IoU on a threshold falls on the same side.
template <class V>
TPO_INLINE V iou(const Rectangle<V>& a, const Rectangle<V>& b, V extra) {
  const V width = at_most(a.x2, b.x2) - at_least(a.x1, b.x1) + extra;
  const V height = at_most(a.y2, b.y2) - at_least(a.y1, b.y1) + extra;
  const V shared = width * height;
  const auto apart = (b.x1 > a.x2) | (b.x2 < a.x1) | (b.y1 > a.y2) | (b.y2 < a.y1);
  return unless(apart, shared / (a.area + b.area - shared));
}

template <class S>
TPO_INLINE S threshold_after_keeping(S threshold, S eta) {
  return eta < 1 && threshold > S(0.5) ? threshold * eta : threshold;
}

// Matrix NMS. The exponential rises, so only the least of its arguments needs one.
template <class S>
struct Decay {
  bool gaussian;
  S sigma;

  TPO_INLINE explicit Decay(const NmsJob& job)
      : gaussian(job.method == NmsJob::kGaussianDecay), sigma(job.rate) {}

  TPO_INLINE S no_term() const { return gaussian ? 0 : 1; }

  // For an earlier box, whose own largest IoU is `most`. A NaN is passed over.
  template <class V>
  TPO_INLINE V least_term(V least, V overlap, V most) const {
    const V term =
        gaussian ? (most * most - overlap * overlap) * V(sigma) : (V(1) - overlap) / (V(1) - most);
    return where(term < least, term, least);
  }

  TPO_INLINE S applied(S score, S least) const {
    return score * (gaussian ? std::exp(least) : least);
  }
};

template <class V>
TPO_INLINE V larger_overlap(V most, V overlap) {
  return where(overlap > most, overlap, most);
}

struct ByScore {
  template <class S>
  TPO_INLINE bool operator()(const Pick<S>& a, const Pick<S>& b) const {
    if (a.score != b.score) return a.score > b.score;
    return a.label != b.label ? a.label < b.label : a.order < b.order;
  }
};

// The order of an image's rows.
struct AsResult {
  bool by_class, by_box;

  TPO_INLINE explicit AsResult(const NmsJob& job)
      : by_class(job.method == NmsJob::kGreedy), by_box(job.scenes.ends) {}

  template <class S>
  TPO_INLINE bool operator()(const Pick<S>& a, const Pick<S>& b) const {
    if (by_class && a.label != b.label) return a.label < b.label;
    return by_box ? a.box < b.box : ByScore{}(a, b);
  }
};

// The row of a pick's box among the flattened boxes.
template <class S>
TPO_INLINE int32_t flat_index(const Scenes& scenes, int64_t image, const Pick<S>& pick) {
  return scenes.ends ? pick.box * scenes.classes + pick.label : image * scenes.boxes + pick.box;
}

}  // namespace tpo::math
