#include "ops/call.h"

namespace tpo::ops {
namespace {

Tensor shift_frames(const char* name, const Tensor& x, int64_t frames, int64_t first_end,
                    int64_t second_end, int64_t axis, int direction) {
  Call call(name, {&x});
  const DType dtype = call.floating(x.scalar_type(), "x");
  call.expect_axis(x, axis);
  const int64_t channels = x.size(axis), numel = x.numel();
  TORCH_CHECK_VALUE(axis > 0 && frames > 0 && x.size(0) % frames == 0, name,
                    ": dimension 0 should hold whole clips of ", frames, " frames");
  TORCH_CHECK_VALUE(0 <= first_end && first_end <= second_end && second_end <= channels, name,
                    ": the shifted channels should lie in order among the ", channels);
  const Tensor dense = as_dense(call, x);
  Tensor out = call.empty_like(dense, x.scalar_type());
  if (numel == 0) return out;
  // The stride of a dimension of size 1 means nothing.
  const int64_t frame = x.size(0) > 1 ? dense.stride(0) : numel;
  const int64_t channel = channels > 1 ? dense.stride(axis) : numel;
  call.launch(TemporalShiftJob{dtype, numel, frames, frame, first_end * channel,
                               second_end * channel, channels * channel, direction,
                               dense.const_data_ptr(), out.mutable_data_ptr()});
  return out;
}

}  // namespace

// Channels below first_end read the frame before, and those from there to second_end the one after.
Tensor temporal_shift(const Tensor& x, int64_t frames, int64_t first_end, int64_t second_end,
                      int64_t axis) {
  return shift_frames("temporal_shift", x, frames, first_end, second_end, axis, -1);
}

Tensor temporal_shift_backward(const Tensor& grad, int64_t frames, int64_t first_end,
                               int64_t second_end, int64_t axis) {
  return shift_frames("temporal_shift_backward", grad, frames, first_end, second_end, axis, 1);
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<temporal_shift>(
      m, "temporal_shift(Tensor x, int frames, int first_end, int second_end, int axis) -> Tensor");
  define<temporal_shift_backward>(m,
                                  "temporal_shift_backward(Tensor grad, int frames, int first_end,"
                                  " int second_end, int axis) -> Tensor");
}

}  // namespace tpo::ops
