#pragma once

#include "core/dtype.h"

namespace tpo {

// A box that is in the running for one class. Among equal scores the lower label comes first, and
// then the lower `order`: at first the box, and after matrix NMS the candidate's place in its
// class.
template <class S>
struct alignas(sizeof(S) == 4 ? 16 : 8) Pick {
  S score;
  int32_t label, order, box;
};

// The boxes and scores of a batch. In the two-stage form all images share one list of boxes.
struct Scenes {
  struct Strides {
    int64_t image, box, label;
    TPO_INLINE int64_t of(int64_t n, int64_t b, int64_t c) const {
      return n * image + b * box + c * label;
    }
  };

  DType score_dtype, box_dtype;  // the scores' decides the type to compute in
  int64_t images, classes, boxes;
  const int64_t* ends;  // two-stage: where each image's boxes end, rising to at most `boxes`
  const void *scores, *coordinates;
  Strides score_stride, box_stride;  // the scores of one class, or those of one box, are dense
  int64_t coordinate_stride;

  TPO_INLINE int64_t first_box(int64_t n) const { return ends && n > 0 ? ends[n - 1] : 0; }
  TPO_INLINE int64_t end_box(int64_t n) const { return ends ? ends[n] : boxes; }

  // Where image n starts in a list with room, in each image, for its scores or for `most`.
  TPO_INLINE int64_t place(int64_t n, int64_t most) const {
    return min((ends ? first_box(n) : n * boxes) * classes, n * most);
  }
};

// Finds each image's detections.
struct NmsJob {
  enum Method { kGreedy, kLinearDecay, kGaussianDecay };

  Scenes scenes;
  Method method;
  double score_threshold;
  int64_t background;
  int64_t candidates, keep;  // at most, in a class and in an image; at least 1
  bool normalized;
  double threshold;  // of the IoU if greedy, and else of the decayed score
  double rate;       // nms_eta or gaussian_sigma
  void* picks;       // in their final order, with image n's from scenes.place(n, keep)
  int32_t* counts;
};

// Writes those picks as dense rows.
struct DetectionRowsJob {
  Scenes scenes;
  int64_t keep;
  const void* picks;
  const int64_t* row_ends;  // of each image
  void* out;
  int32_t* index;
};

}  // namespace tpo
