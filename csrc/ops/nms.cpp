// multiclass_nms and matrix_nms. Both check their inputs, launch an NmsJob, read back how many
// detections it found, and launch a DetectionRowsJob to fill a result of that size.
#include <ATen/ops/stack.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

using Detections = std::tuple<Tensor, Tensor, Tensor>;  // out, rois_num, index

// One call of either NMS. DetectionInputs, in jobs/nms.h, describes the two forms of its inputs.
class NmsCall {
 public:
  // `rois_num` holds each image's number of boxes, and selects the two-stage form.
  NmsCall(Call& call, const Tensor& bboxes, const Tensor& scores, const OptionalTensor& rois_num)
      : call_(call), bboxes_(bboxes), scores_(scores), rois_num_(rois_num.value_or(Tensor())) {
    call.floating(bboxes.scalar_type(), "bboxes");
    call.floating(scores.scalar_type(), "scores");
    const int64_t rank = is_two_stage() ? 2 : 3;
    TORCH_CHECK_VALUE(scores.dim() == rank, call.name, ": scores should have ", rank,
                      " dimensions, but got shape ", scores.sizes());
    classes_ = scores.size(kClassAxis);
    boxes_ = scores.size(box_axis());
    if (is_two_stage()) {
      call.expect_shape(bboxes, {boxes_, classes_, 4}, "bboxes");
      images_ = rois_num_.numel();
      rois_num_ = call.counts(rois_num_, images_, "rois_num");
    } else {
      images_ = scores.size(0);
      call.expect_shape(bboxes, {images_, boxes_, 4}, "bboxes");
    }
    TORCH_CHECK_VALUE(bboxes.numel() / 4 <= INT32_MAX && classes_ * boxes_ <= INT32_MAX, call.name,
                      ": the boxes, and the scores of an image, should each number under 2^31 to "
                      "have an int32 index, but scores has shape ",
                      scores.sizes());
    // The result holds each label as a float.
    TORCH_CHECK_VALUE(classes_ <= 1 << 24, call.name,
                      ": float32 holds at most 2^24 classes, but got ", classes_);
  }

  // `job` holds only the user's options, in which a top-k of -1 means no limit.
  Detections detect(NmsJob job) {
    TORCH_CHECK_VALUE(job.nms_top_k >= -1 && job.keep_top_k >= -1, call_.name,
                      ": nms_top_k and keep_top_k should be -1 or more");
    job.nms_top_k = effective_top_k(job.nms_top_k, boxes_);
    job.keep_top_k = effective_top_k(job.keep_top_k, job.nms_top_k * classes_);
    if (is_two_stage() && rois_num_.is_cpu()) check_rois_num(rois_num_);

    if (bboxes_.scalar_type() == at::kDouble) scores_ = scores_.to(at::kDouble);
    const at::ScalarType dtype = at::toOpMathType(scores_.scalar_type());
    Tensor counts = call_.empty({images_}, at::kInt);
    if (job.keep_top_k == 0 || images_ == 0) {
      counts.zero_();
    } else {
      const size_t candidate_bytes =
          dtype == at::kDouble ? sizeof(Candidate<double>) : sizeof(Candidate<float>);
      job.inputs = prepare_inputs();
      const int64_t max_detections = min(scores_.numel(), images_ * job.keep_top_k);
      job.detections = call_.scratch(max_detections * candidate_bytes);
      job.counts = counts.mutable_data_ptr<int32_t>();
      call_.launch(job);
    }

    const Tensor row_ends = counts.cumsum(0);
    const int64_t rows = fetch_row_count(row_ends);
    Tensor out = call_.empty({rows, DetectionRowsJob::kColumns}, dtype);
    Tensor index = call_.empty({rows, 1}, at::kInt);
    if (rows > 0) {
      call_.launch(DetectionRowsJob{.inputs = job.inputs,
                                    .keep_top_k = job.keep_top_k,
                                    .detections = job.detections,
                                    .row_ends = row_ends.const_data_ptr<int64_t>(),
                                    .out = out.mutable_data_ptr(),
                                    .index = index.mutable_data_ptr<int32_t>()});
    }
    return {std::move(out), std::move(counts), std::move(index)};
  }

 private:
  static constexpr int64_t kClassAxis = 1;  // of the scores, in both forms

  bool is_two_stage() const { return rois_num_.defined(); }
  int64_t box_axis() const { return is_two_stage() ? 0 : 2; }

  static int64_t effective_top_k(int64_t top_k, int64_t available) {
    return top_k < 0 ? available : min(top_k, available);
  }

  void check_rois_num(const Tensor& on_host) const {
    const auto box_counts = on_host.accessor<int64_t, 1>();
    int64_t total = 0;
    for (int64_t image = 0; image < images_; ++image) {
      const int64_t count = box_counts[image];
      TORCH_CHECK_VALUE(count >= 0 && count <= boxes_, call_.name,
                        ": rois_num should hold counts from 0 to ", boxes_, ", but got ", count);
      total += count;
    }
    TORCH_CHECK_VALUE(total == boxes_, call_.name, ": rois_num should add up to the ", boxes_,
                      " boxes, but adds up to ", total);
  }

  // This is the call's only wait for a GPU. A rois_num that lies there comes back in the same copy,
  // and so is checked only now.
  int64_t fetch_row_count(const Tensor& row_ends) const {
    const bool with_rois_num = is_two_stage() && !rois_num_.is_cpu();
    const Tensor on_host = (with_rois_num ? at::stack({row_ends, rois_num_}) : row_ends).cpu();
    if (with_rois_num) check_rois_num(on_host[1]);
    return images_ > 0 ? on_host.const_data_ptr<int64_t>()[images_ - 1] : 0;
  }

  DetectionInputs prepare_inputs() {
    const bool boxes_are_contiguous = boxes_ == 1 || scores_.stride(box_axis()) == 1;
    const bool classes_are_contiguous = classes_ > 1 && scores_.stride(kClassAxis) == 1;
    if (!boxes_are_contiguous && !classes_are_contiguous) scores_ = scores_.contiguous();

    DetectionInputs inputs{.score_dtype = call_.floating(scores_.scalar_type(), "scores"),
                           .box_dtype = call_.floating(bboxes_.scalar_type(), "bboxes"),
                           .images = images_,
                           .classes = classes_,
                           .boxes = boxes_,
                           .scores = scores_.const_data_ptr(),
                           .coordinates = bboxes_.const_data_ptr(),
                           .coordinate_stride = bboxes_.stride(2)};
    if (is_two_stage()) {
      // The clamps keep a rois_num that has not been checked yet from leading out of bounds.
      const Tensor box_ends = rois_num_.clamp(0, boxes_).cumsum(0).clamp_max_(boxes_);
      box_ends_ = box_ends.to(scores_.device(), /*non_blocking=*/true);
      inputs.box_ends = box_ends_.const_data_ptr<int64_t>();
      inputs.score_strides = {.image = 0, .box = scores_.stride(0), .label = scores_.stride(1)};
      inputs.box_strides = {.image = 0, .box = bboxes_.stride(0), .label = bboxes_.stride(1)};
    } else {
      inputs.score_strides = {
          .image = scores_.stride(0), .box = scores_.stride(2), .label = scores_.stride(1)};
      inputs.box_strides = {.image = bboxes_.stride(0), .box = bboxes_.stride(1), .label = 0};
    }
    return inputs;
  }

  Call& call_;
  const Tensor& bboxes_;
  Tensor scores_;
  Tensor rois_num_;
  Tensor box_ends_;  // owns what DetectionInputs::box_ends points to
  int64_t images_, classes_, boxes_;
};

}  // namespace

Detections multiclass_nms(const Tensor& bboxes, const Tensor& scores,
                          const OptionalTensor& rois_num, double score_threshold, int64_t nms_top_k,
                          int64_t keep_top_k, double nms_threshold, bool normalized, double eta,
                          int64_t background) {
  Call call("multiclass_nms", {&scores, &bboxes, unless_on_cpu(pointer(rois_num))});
  const NmsJob options{.method = NmsJob::Method::kGreedy,
                       .greedy = {.iou_threshold = nms_threshold, .eta = eta},
                       .score_threshold = score_threshold,
                       .background = background,
                       .nms_top_k = nms_top_k,
                       .keep_top_k = keep_top_k,
                       .normalized = normalized};
  return NmsCall(call, bboxes, scores, rois_num).detect(options);
}

Detections matrix_nms(const Tensor& bboxes, const Tensor& scores, double score_threshold,
                      double post_threshold, int64_t nms_top_k, int64_t keep_top_k, bool gaussian,
                      double sigma, int64_t background, bool normalized) {
  Call call("matrix_nms", {&scores, &bboxes});
  const NmsJob options{
      .method = NmsJob::Method::kMatrix,
      .matrix = {.post_threshold = post_threshold, .gaussian = gaussian, .sigma = sigma},
      .score_threshold = score_threshold,
      .background = background,
      .nms_top_k = nms_top_k,
      .keep_top_k = keep_top_k,
      .normalized = normalized};
  return NmsCall(call, bboxes, scores, /*rois_num=*/std::nullopt).detect(options);
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<multiclass_nms>(
      m,
      "multiclass_nms(Tensor bboxes, Tensor scores, Tensor? rois_num, float score_threshold,"
      " int nms_top_k, int keep_top_k, float nms_threshold, bool normalized, float eta,"
      " int background) -> (Tensor, Tensor, Tensor)");
  define<matrix_nms>(
      m,
      "matrix_nms(Tensor bboxes, Tensor scores, float score_threshold, float post_threshold,"
      " int nms_top_k, int keep_top_k, bool gaussian, float sigma, int background,"
      " bool normalized) -> (Tensor, Tensor, Tensor)");
}

}  // namespace tpo::ops
