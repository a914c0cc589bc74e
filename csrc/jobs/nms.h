// The jobs of multiclass_nms and matrix_nms. math/nms.h describes both algorithms.
//
// The size of the result depends on the data, so there are two jobs. NmsJob finds and counts each
// image's detections. The operator then allocates the result, which DetectionRowsJob fills.
#pragma once

#include "core/dtype.h"

namespace tpo {

// A box with its score for one class. The candidates that reach the result are the detections.
// In float32 it is aligned so that a GPU moves it with one access.
template <class S>
struct alignas(sizeof(S) == 4 ? 16 : 8) Candidate {
  S score;
  int32_t label;  // the class
  // Among equal scores of one class, the lower tie_break comes first. It starts as the box's index.
  // When matrix NMS decays the score, it becomes the rank that the candidate had in its class.
  int32_t tie_break;
  int32_t box;  // the index along the inputs' dimension of boxes
};

// The boxes and scores of a batch, in one of two forms. A one-stage detector's classes share each
// box, and a two-stage detector predicts a separate box for each class.
//
//   one-stage: scores (images, classes, boxes), coordinates (images, boxes, 4)
//   two-stage: scores (boxes, classes), coordinates (boxes, classes, 4)
//
// In the two-stage form each image owns a consecutive range of the boxes. A dimension that a tensor
// lacks has a stride of 0, so the same indexing serves both forms.
struct DetectionInputs {
  struct Strides {
    int64_t image, box, label;

    TPO_INLINE int64_t offset(int64_t image_index, int64_t box_index, int64_t label_index) const {
      return image_index * image + box_index * box + label_index * label;
    }
  };

  DType score_dtype;  // decides the type to compute in
  DType box_dtype;
  int64_t images, classes, boxes;
  // Where each image's boxes end, rising to at most `boxes`. Null in the one-stage form.
  const int64_t* box_ends;
  const void* scores;
  const void* coordinates;
  Strides score_strides;  // either the scores of one class or those of one box are contiguous
  Strides box_strides;
  int64_t coordinate_stride;  // between x1, y1, x2 and y2

  TPO_INLINE bool is_two_stage() const { return box_ends != nullptr; }

  // Whether the contiguous scores are those of one box. If not, they are those of one class.
  TPO_INLINE bool classes_are_contiguous() const { return classes > 1 && score_strides.label == 1; }

  TPO_INLINE int64_t first_box(int64_t image) const {
    return is_two_stage() && image > 0 ? box_ends[image - 1] : 0;
  }

  TPO_INLINE int64_t box_count(int64_t image) const {
    const int64_t end = is_two_stage() ? box_ends[image] : boxes;
    return end - first_box(image);
  }

  // Where an image starts in a list of all images' candidates. An image needs no more entries than
  // it has scores, nor more than `max_per_image`, and these offsets leave it at least the lesser of
  // the two. The whole list takes min(all scores, images * max_per_image) entries.
  TPO_INLINE int64_t list_offset(int64_t image, int64_t max_per_image) const {
    const int64_t boxes_before = is_two_stage() ? first_box(image) : image * boxes;
    return min(boxes_before * classes, image * max_per_image);
  }
};

// Finds each image's detections.
struct NmsJob {
  enum class Method { kGreedy, kMatrix };

  struct GreedyOptions {
    double iou_threshold;  // a larger IoU with a kept box drops a candidate
    double eta;            // below 1, it shrinks the threshold after each kept box
  };

  struct MatrixOptions {
    double post_threshold;  // a decayed score must be above it
    bool gaussian;          // if not, the decay is linear
    double sigma;
  };

  Method method;
  GreedyOptions greedy;    // read only by Method::kGreedy
  MatrixOptions matrix;    // read only by Method::kMatrix
  double score_threshold;  // a candidate's score is above it
  int64_t background;      // a class that has no candidates
  int64_t nms_top_k;       // the most candidates in a class; at least 1
  int64_t keep_top_k;      // the most detections in an image; at least 1
  bool normalized;         // if not, coordinates count pixels
  DetectionInputs inputs;

  // Candidates in their final order. Each image's list starts at
  // inputs.list_offset(image, keep_top_k).
  void* detections;
  int32_t* counts;  // of each image's detections

  TPO_INLINE bool is_greedy() const { return method == Method::kGreedy; }
};

// Writes the detections of an NmsJob as the rows of the result, with no gaps between images.
struct DetectionRowsJob {
  static constexpr int kColumns = 6;  // label, score, x1, y1, x2, y2

  DetectionInputs inputs;
  int64_t keep_top_k;
  const void* detections;
  const int64_t* row_ends;  // where each image's rows end
  void* out;                // (rows, kColumns), in the type to compute in
  int32_t* index;           // (rows): see math::flat_box_index
};

}  // namespace tpo
