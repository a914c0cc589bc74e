// roi_align and its backward. jobs/roi_align.h describes their tensors.
#include "ops/common/call.h"

namespace tpo::ops {
namespace {

// The checked boxes of one call, as the loops read them.
class RoiBoxes {
 public:
  // `dtype` is that of the map.
  RoiBoxes(const Call& call, const Tensor& boxes, const Tensor& boxes_num, int64_t images,
           at::ScalarType dtype) {
    call.floating(boxes.scalar_type(), "boxes");
    TORCH_CHECK_VALUE(boxes.dim() == 2 && boxes.size(1) == 4, call.name,
                      ": boxes should have shape (R, 4), but got ", boxes.sizes());
    coordinates_ = boxes.to(at::toOpMathType(dtype)).contiguous();
    const Tensor counts = call.counts(boxes_num, images, "boxes_num");
    if (counts.is_cpu() || images == 0) check_counts(call, counts.cpu());
    // The clamp leaves a bad count bad for CUDA's loops to find, and keeps the sum from wrapping.
    ends_ = counts.clamp(-1, count() + 1).cumsum(0).to(boxes.device(), /*non_blocking=*/true);
  }

  int64_t count() const { return coordinates_.size(0); }

  RoiAlignShape shape_with(const Call& call, const Tensor& map, bool channels_last,
                           const math::RoiSampling& sampling) const {
    return {.dtype = call.floating(map.scalar_type(), "x"),
            .images = map.size(0),
            .channels = map.size(1),
            .boxes = count(),
            .channels_last = channels_last,
            .sampling = sampling,
            .coordinates = coordinates_.const_data_ptr(),
            .box_ends = ends_.const_data_ptr<int64_t>()};
  }

 private:
  void check_counts(const Call& call, const Tensor& on_host) const {
    const int64_t* counts = on_host.const_data_ptr<int64_t>();
    int64_t total = 0;
    for (int64_t image = 0; image < on_host.numel(); ++image) {
      TORCH_CHECK_VALUE(counts[image] >= 0 && counts[image] <= count(), call.name,
                        ": boxes_num should hold counts from 0 to ", count(), ", but got ",
                        counts[image]);
      total += counts[image];
    }
    TORCH_CHECK_VALUE(total == count(), call.name, ": boxes_num should add up to the ", count(),
                      " boxes, but adds up to ", total);
  }

  Tensor coordinates_;
  Tensor ends_;
};

void expect_feature_maps(const Call& call, const Tensor& tensor, const char* argument) {
  call.floating(tensor.scalar_type(), argument);
  TORCH_CHECK_VALUE(tensor.dim() == 4, call.name, ": ", argument,
                    " should have 4 dimensions, but got shape ", tensor.sizes());
}

math::RoiSampling roi_sampling(const Call& call, int64_t height, int64_t width, int64_t rows,
                               int64_t columns, double scale, int64_t ratio, bool aligned) {
  TORCH_CHECK_VALUE(min(height, width) >= 0 && max(height, width) <= math::kMaxSide, call.name,
                    ": the height and width of x should be from 0 to 2^30, but got ", height,
                    " and ", width);
  TORCH_CHECK_VALUE(min(rows, columns) > 0 && max(rows, columns) <= math::kMaxSide, call.name,
                    ": output_size should be from 1 to 2^30, but got ", rows, " and ", columns);
  TORCH_CHECK_VALUE(ratio <= math::kMaxSamplingRatio, call.name,
                    ": sampling_ratio should be at most ", math::kMaxSamplingRatio, ", but got ",
                    ratio);
  return {.height = int(height),
          .width = int(width),
          .rows = int(rows),
          .columns = int(columns),
          .scale = scale,
          .ratio = int(max(ratio, int64_t{0})),
          .aligned = aligned};
}

}  // namespace

Tensor roi_align(const Tensor& x, const Tensor& boxes, const Tensor& boxes_num, int64_t rows,
                 int64_t columns, double scale, int64_t sampling_ratio, bool aligned) {
  Call call("roi_align", {&x, &boxes, unless_on_cpu(&boxes_num)});
  expect_feature_maps(call, x, "x");
  const auto sampling =
      roi_sampling(call, x.size(2), x.size(3), rows, columns, scale, sampling_ratio, aligned);
  const RoiBoxes rois(call, boxes, boxes_num, x.size(0), x.scalar_type());
  Tensor out = call.empty({rois.count(), x.size(1), rows, columns}, x.scalar_type());
  if (out.numel() == 0) return out;

  const bool channels_last = x.is_contiguous(at::MemoryFormat::ChannelsLast);
  const Tensor map = channels_last ? x : x.contiguous();
  call.launch(RoiAlignJob{.shape = rois.shape_with(call, map, channels_last, sampling),
                          .x = map.const_data_ptr(),
                          .out = out.mutable_data_ptr()});
  return out;
}

Tensor roi_align_backward(const Tensor& grad, const Tensor& boxes, const Tensor& boxes_num,
                          c10::SymInt height, c10::SymInt width, double scale,
                          int64_t sampling_ratio, bool aligned, bool channels_last) {
  Call call("roi_align_backward", {&grad, &boxes, unless_on_cpu(&boxes_num)});
  expect_feature_maps(call, grad, "grad");
  const auto sampling = roi_sampling(call, height.expect_int(), width.expect_int(), grad.size(2),
                                     grad.size(3), scale, sampling_ratio, aligned);
  const int64_t images = boxes_num.numel();
  const int64_t channels = grad.size(1);
  const RoiBoxes rois(call, boxes, boxes_num, images, grad.scalar_type());
  call.expect_shape(grad, {rois.count(), channels, sampling.rows, sampling.columns}, "grad");
  const std::array<int64_t, 4> sizes{images, channels, sampling.height, sampling.width};
  Tensor grad_x = call.empty(sizes, grad.scalar_type());
  if (channels_last) grad_x.as_strided_(sizes, c10::get_channels_last_strides_2d(grad_x.sizes()));
  if (grad_x.numel() == 0) return grad_x;

  const Tensor pooled = grad.contiguous();
  call.launch(RoiAlignGradJob{.shape = rois.shape_with(call, grad_x, channels_last, sampling),
                              .grad = pooled.const_data_ptr(),
                              .grad_x = grad_x.mutable_data_ptr()});
  return grad_x;
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<roi_align>(m,
                    "roi_align(Tensor x, Tensor boxes, Tensor boxes_num, int rows, int columns, "
                    "float scale, int sampling_ratio, bool aligned) -> Tensor");
  define<roi_align_backward>(
      m,
      "roi_align_backward(Tensor grad, Tensor boxes, Tensor boxes_num, SymInt height, "
      "SymInt width, float scale, int sampling_ratio, bool aligned, bool channels_last) -> Tensor");
}

}  // namespace tpo::ops
