// yolo_box: checks the arguments, allocates the boxes and the scores, and launches a YoloBoxJob.
#include "ops/common/call.h"

namespace tpo::ops {

std::tuple<Tensor, Tensor> yolo_box(const Tensor& x, const Tensor& img_size,
                                    std::vector<double> anchors, int64_t classes, double threshold,
                                    int64_t downsample, bool clips, double scale, bool iou_aware,
                                    double iou_factor) {
  Call call("yolo_box", {&x, unless_on_cpu(&img_size)});
  const DType dtype = call.floating(x.scalar_type(), "x");
  const DType size_dtype = call.real(img_size, "img_size");
  const int64_t anchor_count = anchors.size() / 2;
  TORCH_CHECK_VALUE(
      anchors.size() % 2 == 0 && anchor_count > 0 && anchor_count <= YoloBoxJob::kMaxAnchors,
      call.name, ": anchors should hold from 1 to ", YoloBoxJob::kMaxAnchors, " pairs");
  const int64_t channels_besides_classes = YoloBoxJob::kFirstClass + (iou_aware ? 1 : 0);
  // `classes` is bounded first, so that the product cannot overflow.
  TORCH_CHECK_VALUE(x.dim() == 4 && classes > 0 && classes < x.size(1) &&
                        x.size(1) == anchor_count * (channels_besides_classes + classes),
                    call.name, ": x should have the channels of ", anchor_count, " anchors and ",
                    classes, " classes, but got shape ", x.sizes());
  const int64_t images = x.size(0);
  const int64_t height = x.size(2);
  const int64_t width = x.size(3);
  call.expect_shape(img_size, {images, 2}, "img_size");

  const at::ScalarType compute_dtype = at::toOpMathType(x.scalar_type());
  const int64_t boxes_per_image = anchor_count * height * width;
  Tensor boxes = call.empty({images, boxes_per_image, 4}, compute_dtype);
  Tensor scores = call.empty({images, boxes_per_image, classes}, compute_dtype);
  if (x.numel() == 0) return {std::move(boxes), std::move(scores)};

  // A GPU reads pinned memory later, when the caller may have refilled it, so it gets a clone.
  const Tensor stable_sizes = img_size.device() == x.device() ? img_size : img_size.clone();
  const Tensor image_sizes = stable_sizes.contiguous().to(x.device(), /*non_blocking=*/true);
  const Tensor flat_x = x.flatten(2);  // (images, channels, cells)
  YoloBoxJob job{.images = images,
                 .anchors = anchor_count,
                 .classes = classes,
                 .height = height,
                 .width = width,
                 .dtype = dtype,
                 .x = flat_x.const_data_ptr(),
                 .image_stride = flat_x.stride(0),
                 .channel_stride = flat_x.stride(1),
                 .cell_stride = flat_x.stride(2),
                 .size_dtype = size_dtype,
                 .image_sizes = image_sizes.const_data_ptr(),
                 .boxes = boxes.mutable_data_ptr(),
                 .scores = scores.mutable_data_ptr(),
                 .conf_threshold = threshold,
                 .scale_xy = scale,
                 .iou_factor = iou_factor,
                 .clip_boxes = clips,
                 .iou_aware = iou_aware};
  // The network's input is `downsample` times the size of the grid.
  for (int64_t anchor = 0; anchor < anchor_count; ++anchor) {
    job.anchor_fractions[anchor][0] = anchors[2 * anchor] / downsample / width;
    job.anchor_fractions[anchor][1] = anchors[2 * anchor + 1] / downsample / height;
  }
  call.launch(job);
  return {std::move(boxes), std::move(scores)};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<yolo_box>(m,
                   "yolo_box(Tensor x, Tensor img_size, float[] anchors, int classes,"
                   " float threshold, int downsample, bool clips, float scale, bool iou_aware,"
                   " float iou_factor) -> (Tensor, Tensor)");
}

}  // namespace tpo::ops
