// temporal_shift, which jobs/temporal_shift.h describes. Its backward is the same shift in the
// other direction.
#include "ops/common/call.h"

namespace tpo::ops {
namespace {

// The frame that the first group of channels reads.
constexpr int kPreviousFrame = -1;
constexpr int kNextFrame = 1;

Tensor shift_frames(const char* name, const Tensor& x, int64_t frames, double ratio, int64_t axis,
                    int direction) {
  Call call(name, {&x});
  const DType dtype = call.floating(x.scalar_type(), "x");
  call.expect_axis(x, axis);
  const int64_t channels = x.size(axis);
  const int64_t numel = x.numel();
  TORCH_CHECK_VALUE(axis > 0 && frames > 0 && x.size(0) % frames == 0, name,
                    ": dimension 0 should hold whole clips of ", frames, " frames");
  TORCH_CHECK_VALUE(ratio > 0 && ratio < 0.5, name,
                    ": shift_ratio should be strictly between 0 and 0.5, but got ", ratio);
  // Paddle computes this in float32, where 100 * 0.29 reaches 29. In float64 it does not.
  const float group_channels = double(channels) * float(ratio);
  const int64_t first_end = group_channels;
  const int64_t second_end = min(int64_t(2 * group_channels), channels);
  const Tensor dense = as_dense(call, x);
  Tensor out = call.empty_like(dense, x.scalar_type());
  if (numel == 0) return out;
  // The stride of a dimension of size 1 means nothing.
  const int64_t frame_stride = x.size(0) > 1 ? dense.stride(0) : numel;
  const int64_t channel_stride = channels > 1 ? dense.stride(axis) : numel;
  call.launch(TemporalShiftJob{
      .dtype = dtype,
      .numel = numel,
      .frames = frames,
      .frame_size = frame_stride,
      .first_end = first_end * channel_stride,
      .second_end = second_end * channel_stride,
      .period = channels * channel_stride,
      .direction = direction,
      .x = dense.const_data_ptr(),
      .out = out.mutable_data_ptr(),
  });
  return out;
}

}  // namespace

Tensor temporal_shift(const Tensor& x, int64_t frames, double ratio, int64_t axis) {
  return shift_frames("temporal_shift", x, frames, ratio, axis, kPreviousFrame);
}

Tensor temporal_shift_backward(const Tensor& grad, int64_t frames, double ratio, int64_t axis) {
  return shift_frames("temporal_shift_backward", grad, frames, ratio, axis, kNextFrame);
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<temporal_shift>(m,
                         "temporal_shift(Tensor x, int frames, float ratio, int axis) -> Tensor");
  define<temporal_shift_backward>(
      m, "temporal_shift_backward(Tensor grad, int frames, float ratio, int axis) -> Tensor");
}

}  // namespace tpo::ops
