#include <ATen/ops/stack.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

using Detections = std::tuple<Tensor, Tensor, Tensor>;  // out, rois_num, index

// The checked inputs of either NMS.
class Batch {
 public:
  Batch(Call& call, const Tensor& bboxes, const Tensor& scores, const OptionalTensor& rois_num)
      : call_(call), bboxes_(bboxes), scores_(scores), shares_(rois_num.value_or(Tensor())) {
    call.floating(bboxes.scalar_type(), "bboxes");
    call.floating(scores.scalar_type(), "scores");
    const int64_t rank = two_stage() ? 2 : 3;
    TORCH_CHECK_VALUE(scores.dim() == rank, call.name, ": scores should have ", rank,
                      " dimensions, but got shape ", scores.sizes());
    classes_ = scores.size(1), boxes_ = scores.size(box_axis());
    if (two_stage()) {
      call.expect_shape(bboxes, {boxes_, classes_, 4}, "bboxes");
      shares_ = call.counts(shares_, shares_.numel(), "rois_num");
    } else {
      call.expect_shape(bboxes, {scores.size(0), boxes_, 4}, "bboxes");
    }
    images_ = two_stage() ? shares_.numel() : scores.size(0);
    TORCH_CHECK_VALUE(bboxes.numel() / 4 <= INT32_MAX && classes_ * boxes_ <= INT32_MAX, call.name,
                      ": the boxes, and the scores of an image, should each number under 2^31 to "
                      "have an int32 index, but scores has shape ",
                      scores.sizes());
    TORCH_CHECK_VALUE(classes_ <= 1 << 24, call.name,
                      ": float32 holds at most 2^24 classes, but got ", classes_);
  }

  // `job` comes with its options.
  Detections detect(NmsJob job) {
    TORCH_CHECK_VALUE(job.candidates >= -1 && job.keep >= -1, call_.name,
                      ": nms_top_k and keep_top_k should be -1 or more");
    const auto at_most = [](int64_t k, int64_t all) { return k < 0 ? all : min(k, all); };
    job.candidates = at_most(job.candidates, boxes_);
    job.keep = at_most(job.keep, job.candidates * classes_);
    const bool shares_on_device = two_stage() && !shares_.is_cpu();
    if (two_stage() && !shares_on_device) check_shares(shares_);

    if (bboxes_.scalar_type() == at::kDouble) scores_ = scores_.to(at::kDouble);
    const at::ScalarType dtype = at::toOpMathType(scores_.scalar_type());
    Tensor counts = call_.empty({images_}, at::kInt);
    if (job.keep == 0 || images_ == 0) {
      counts.zero_();
    } else {
      const size_t pick_bytes = dtype == at::kDouble ? sizeof(Pick<double>) : sizeof(Pick<float>);
      job.scenes = scenes();
      job.picks = call_.scratch(min(scores_.numel(), images_ * job.keep) * pick_bytes);
      job.counts = counts.mutable_data_ptr<int32_t>();
      call_.launch(job);
    }

    // The one wait for a GPU also fetches a rois_num that lies there.
    const Tensor row_ends = counts.cumsum(0);
    const Tensor seen = (shares_on_device ? at::stack({row_ends, shares_}) : row_ends).cpu();
    if (shares_on_device) check_shares(seen[1]);
    const int64_t rows = images_ ? seen.const_data_ptr<int64_t>()[images_ - 1] : 0;
    Tensor out = call_.empty({rows, 6}, dtype), index = call_.empty({rows, 1}, at::kInt);
    if (rows > 0) {
      call_.launch(DetectionRowsJob{job.scenes, job.keep, job.picks,
                                    row_ends.const_data_ptr<int64_t>(), out.mutable_data_ptr(),
                                    index.mutable_data_ptr<int32_t>()});
    }
    return {std::move(out), std::move(counts), std::move(index)};
  }

 private:
  bool two_stage() const { return shares_.defined(); }
  int64_t box_axis() const { return two_stage() ? 0 : 2; }

  void check_shares(const Tensor& on_host) const {
    const auto shares = on_host.accessor<int64_t, 1>();
    int64_t total = 0;
    for (int64_t n = 0; n < images_; ++n) {
      TORCH_CHECK_VALUE(shares[n] >= 0 && shares[n] <= boxes_, call_.name,
                        ": rois_num should hold counts from 0 to ", boxes_, ", but got ",
                        shares[n]);
      total += shares[n];
    }
    TORCH_CHECK_VALUE(total == boxes_, call_.name, ": rois_num should add up to the ", boxes_,
                      " boxes, but adds up to ", total);
  }

  Scenes scenes() {
    if (!(boxes_ == 1 || scores_.stride(box_axis()) == 1 ||
          (classes_ > 1 && scores_.stride(1) == 1)))
      scores_ = scores_.contiguous();
    const auto& s = scores_.strides();
    const auto& b = bboxes_.strides();
    Scenes scenes{call_.floating(scores_.scalar_type(), "scores"),
                  call_.floating(bboxes_.scalar_type(), "bboxes"),
                  images_,
                  classes_,
                  boxes_,
                  nullptr,
                  scores_.const_data_ptr(),
                  bboxes_.const_data_ptr(),
                  {},
                  {},
                  b[2]};
    if (two_stage()) {
      // Shares that have not been checked yet must not lead out of bounds.
      ends_ = shares_.clamp(0, boxes_).cumsum(0).clamp_max_(boxes_).to(scores_.device(), true);
      scenes.ends = ends_.const_data_ptr<int64_t>();
      scenes.score_stride = {0, s[0], s[1]}, scenes.box_stride = {0, b[0], b[1]};
    } else {
      scenes.score_stride = {s[0], s[2], s[1]}, scenes.box_stride = {b[0], b[1], 0};
    }
    return scenes;
  }

  Call& call_;
  const Tensor& bboxes_;
  Tensor scores_, shares_, ends_;
  int64_t images_, classes_, boxes_;
};

}  // namespace

Detections multiclass_nms(const Tensor& bboxes, const Tensor& scores,
                          const OptionalTensor& rois_num, double score_threshold, int64_t nms_top_k,
                          int64_t keep_top_k, double nms_threshold, bool normalized, double eta,
                          int64_t background) {
  Call call("multiclass_nms", {&scores, &bboxes, unless_on_cpu(pointer(rois_num))});
  return Batch(call, bboxes, scores, rois_num)
      .detect({{},
               NmsJob::kGreedy,
               score_threshold,
               background,
               nms_top_k,
               keep_top_k,
               normalized,
               nms_threshold,
               eta});
}

Detections matrix_nms(const Tensor& bboxes, const Tensor& scores, double score_threshold,
                      double post_threshold, int64_t nms_top_k, int64_t keep_top_k, bool gaussian,
                      double sigma, int64_t background, bool normalized) {
  Call call("matrix_nms", {&scores, &bboxes});
  return Batch(call, bboxes, scores, {})
      .detect({{},
               gaussian ? NmsJob::kGaussianDecay : NmsJob::kLinearDecay,
               score_threshold,
               background,
               nms_top_k,
               keep_top_k,
               normalized,
               post_threshold,
               sigma});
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
