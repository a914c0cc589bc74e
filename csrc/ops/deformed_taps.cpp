// The samples of deform_conv2d, and their backward. jobs/deformed_taps.h describes their tensors.
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

// The checked operands of one call, as the loops read them.
class DeformedOperands {
 public:
  // `window` is the pairs of taps, stride, padding and dilation, and then the deformable groups.
  DeformedOperands(const Call& call, const Tensor& x, const Tensor& offset, const Tensor* mask,
                   at::IntArrayRef window) {
    const auto dtype = x.scalar_type();
    TORCH_CHECK_TYPE((dtype == at::kFloat || dtype == at::kDouble) &&
                         offset.scalar_type() == dtype && (!mask || mask->scalar_type() == dtype),
                     call.name, ": x, offset and mask should all be float32, or all float64");
    TORCH_CHECK_VALUE(x.dim() == 4 && x.size(1) > 0, call.name,
                      ": x should have shape (N, C, H, W) with some channels, but got ", x.sizes());
    TORCH_CHECK_VALUE(window.size() == 9 && window.back() > 0 && x.size(1) % window.back() == 0,
                      call.name, ": window should end in a divisor of the channels, but got ",
                      window);
    taps = {.dtype = call.floating(dtype, "x"),
            .images = x.size(0),
            .runs = window.back(),
            .run_channels = x.size(1) / window.back(),
            .down = axis(call, x, window, 0),
            .across = axis(call, x, window, 1)};
    TORCH_CHECK_VALUE(taps.taps() <= INT32_MAX / taps.runs, call.name,
                      ": window has too many taps");
    const int64_t maps = taps.runs * taps.taps();
    const int64_t rows = taps.down.out, columns = taps.across.out;
    call.expect_shape(offset, {taps.images, 2 * maps, rows, columns}, "offset");
    if (mask) call.expect_shape(*mask, {taps.images, maps, rows, columns}, "mask");

    pixels_ = x.permute({0, 2, 3, 1}).contiguous();
    offset_ = offset.contiguous();
    if (mask) mask_ = mask->contiguous();
    taps.x = pixels_.const_data_ptr();
    taps.offset = offset_.const_data_ptr();
    taps.mask = data_or_null(mask_);
  }

  std::array<int64_t, 3> shape_of_samples() const {
    return {taps.images * taps.positions(), taps.taps(), taps.runs * taps.run_channels};
  }

  DeformedTaps taps;

 private:
  static math::WindowAxis axis(const Call& call, const Tensor& x, at::IntArrayRef window, int dim) {
    const auto option = [&](int pair, int64_t least) {
      const int64_t value = window[2 * pair + dim];
      TORCH_CHECK_VALUE(value >= least && value <= INT32_MAX, call.name,
                        ": window has a number out of range: ", window);
      return value;
    };
    math::WindowAxis axis{.in = x.size(2 + dim),
                          .taps = option(0, 1),
                          .stride = option(1, 1),
                          .padding = option(2, 0),
                          .dilation = option(3, 1)};
    // Not fits(), since an image of no pixels may still be padded.
    TORCH_CHECK_VALUE(axis.in + 2 * axis.padding >= axis.span(), call.name,
                      ": x is smaller than the window");
    axis.out = axis.pixels_that_fit();
    return axis;
  }

  Tensor pixels_, offset_, mask_;
};

// `cells` and `weights` are as DeformedOffsetGradJob wrote them. `grad_x` has its channels last.
void write_input_grad(Call& call, const DeformedTaps& taps, const Tensor& grad, const Tensor& cells,
                      const Tensor& weights, const Tensor& grad_x) {
  const auto [sorted_cells, sorted] = cells.sort(/*stable=*/true, 0, /*descending=*/false);
  const Tensor starts =
      at::searchsorted(sorted_cells, at::arange(taps.cells() + 1, cells.options()));
  call.launch(DeformedInputGradJob{.taps = taps,
                                   .grad = grad.const_data_ptr(),
                                   .weights = weights.const_data_ptr(),
                                   .sorted = sorted.const_data_ptr<int64_t>(),
                                   .cell_starts = starts.const_data_ptr<int64_t>(),
                                   .grad_x = grad_x.mutable_data_ptr()});
}

}  // namespace

Tensor deformed_taps(const Tensor& x, const Tensor& offset, const OptionalTensor& mask,
                     at::IntArrayRef window) {
  Call call("deformed_taps", {&x, &offset, pointer(mask)});
  const DeformedOperands operands(call, x, offset, pointer(mask), window);
  Tensor samples = call.empty(operands.shape_of_samples(), x.scalar_type());
  if (samples.numel() == 0) return samples;
  call.launch(DeformedSamplesJob{operands.taps, samples.mutable_data_ptr()});
  return samples;
}

std::tuple<OptionalTensor, Tensor, OptionalTensor> deformed_taps_backward(
    const Tensor& grad, const Tensor& x, const Tensor& offset, const OptionalTensor& mask,
    at::IntArrayRef window, bool need_x) {
  Call call("deformed_taps_backward", {&grad, &x, &offset, pointer(mask)});
  const DeformedOperands operands(call, x, offset, pointer(mask), window);
  const DeformedTaps& taps = operands.taps;
  const auto dtype = x.scalar_type();
  TORCH_CHECK_TYPE(grad.scalar_type() == dtype, call.name, ": grad should have the dtype of x");
  call.expect_shape(grad, operands.shape_of_samples(), "grad");

  const Tensor dense = grad.contiguous();
  const Tensor cells = call.empty({taps.samples()}, at::kLong);
  const Tensor weights = call.empty({taps.samples(), math::kCorners}, dtype);
  const Tensor grad_offset = call.empty(offset.sizes(), dtype);
  OptionalTensor grad_x, grad_mask;
  if (need_x) grad_x = call.empty(x.permute({0, 2, 3, 1}).sizes(), dtype).permute({0, 3, 1, 2});
  if (pointer(mask)) grad_mask = call.empty(mask->sizes(), dtype);
  if (grad.numel() == 0) return {grad_x, grad_offset, grad_mask};
  call.launch(
      DeformedOffsetGradJob{.taps = taps,
                            .grad = dense.const_data_ptr(),
                            .grad_offset = grad_offset.mutable_data_ptr(),
                            .grad_mask = grad_mask ? grad_mask->mutable_data_ptr() : nullptr,
                            .cells = cells.mutable_data_ptr<int64_t>(),
                            .weights = weights.mutable_data_ptr()});
  if (need_x && x.numel() > 0) write_input_grad(call, taps, dense, cells, weights, *grad_x);
  return {grad_x, grad_offset, grad_mask};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<deformed_taps>(
      m, "deformed_taps(Tensor x, Tensor offset, Tensor? mask, int[] window) -> Tensor");
  define<deformed_taps_backward>(
      m,
      "deformed_taps_backward(Tensor grad, Tensor x, Tensor offset, Tensor? mask, int[] window, "
      "bool need_x) -> (Tensor?, Tensor, Tensor?)");
}

}  // namespace tpo::ops
