#include "ops/common/call.h"

namespace tpo::ops {

std::tuple<Tensor, Tensor> yolo_box(const Tensor& x, const Tensor& img_size,
                                    std::vector<double> anchors, int64_t classes, double threshold,
                                    int64_t downsample, bool clips, double scale, bool iou_aware,
                                    double iou_factor) {
  Call call("yolo_box", {&x, unless_on_cpu(&img_size)});
  YoloBoxJob job{call.floating(x.scalar_type(), "x"), call.real(img_size, "img_size")};
  job.anchors = anchors.size() / 2, job.classes = classes;
  TORCH_CHECK_VALUE(anchors.size() % 2 == 0 && job.anchors > 0 && job.anchors <= job.kMaxAnchors,
                    call.name, ": anchors should hold from 1 to ", job.kMaxAnchors, " pairs");
  TORCH_CHECK_VALUE(x.dim() == 4 && classes > 0 && classes < x.size(1) &&
                        x.size(1) == job.anchors * (job.kFirstClass + classes + iou_aware),
                    call.name, ": x should have the channels of ", job.anchors, " anchors and ",
                    classes, " classes, but got shape ", x.sizes());
  job.images = x.size(0), job.height = x.size(2), job.width = x.size(3);
  call.expect_shape(img_size, {job.images, 2}, "img_size");

  const at::ScalarType dtype = at::toOpMathType(x.scalar_type());
  Tensor boxes = call.empty({job.images, job.anchors * job.cells(), 4}, dtype);
  Tensor scores = call.empty({job.images, job.anchors * job.cells(), classes}, dtype);
  if (x.numel() == 0) return {std::move(boxes), std::move(scores)};
  // A GPU reads pinned memory later, when the caller may have refilled it.
  const Tensor given = img_size.device() == x.device() ? img_size : img_size.clone();
  const Tensor planes = x.flatten(2), sizes = given.contiguous().to(x.device(), true);
  job.x = planes.const_data_ptr(), job.image_sizes = sizes.const_data_ptr();
  job.image_stride = planes.stride(0), job.channel_stride = planes.stride(1);
  job.cell_stride = planes.stride(2);
  job.boxes = boxes.mutable_data_ptr(), job.scores = scores.mutable_data_ptr();
  job.threshold = threshold, job.scale = scale, job.iou_factor = iou_factor;
  job.clips = clips, job.iou_aware = iou_aware;
  for (size_t i = 0; i < anchors.size(); ++i) {
    job.anchor_shares[i / 2][i % 2] = anchors[i] / downsample / (i % 2 ? job.height : job.width);
  }
  call.launch(job);
  return {std::move(boxes), std::move(scores)};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define_constant("MAX_ANCHORS", YoloBoxJob::kMaxAnchors);
  define<yolo_box>(m,
                   "yolo_box(Tensor x, Tensor img_size, float[] anchors, int classes,"
                   " float threshold, int downsample, bool clips, float scale, bool iou_aware,"
                   " float iou_factor) -> (Tensor, Tensor)");
}

}  // namespace tpo::ops
