// fused_conv2d, fused_linear and fused_lstm: the layers of optimize_for_inference. The headers of
// their jobs give the layouts of the tensors.
#include <ATen/Parallel.h>

#include "ops/common/call.h"

namespace tpo::ops {
namespace {

const float* floats_of(const Call& call, const Tensor& tensor, const char* argument) {
  TORCH_CHECK_TYPE(tensor.is_cpu() && tensor.scalar_type() == at::kFloat, call.name, ": ", argument,
                   " should be float32 on the CPU, but is ", tensor.scalar_type(), " on ",
                   tensor.device());
  return tensor.const_data_ptr<float>();
}

const float* packed(const Call& call, const Tensor& tensor, at::IntArrayRef shape,
                    const char* argument) {
  call.expect_shape(tensor, shape, argument);
  TORCH_CHECK_VALUE(tensor.is_contiguous(), call.name, ": ", argument, " should be contiguous");
  return floats_of(call, tensor, argument);
}

// The part of a job that both operators share.
ConvolutionJob finishing_job(const Call& call, const Tensor& bias, int64_t activation,
                             const Tensor& coefficients) {
  TORCH_CHECK_VALUE(activation >= 0 && activation < int64_t(Activation::kCount), call.name,
                    ": there is no activation ", activation);
  const float* const numbers = packed(call, coefficients, {4}, "coefficients");
  return {.out_channels = bias.numel(),
          .threads = at::get_num_threads(),
          .bias = packed(call, bias, {bias.numel()}, "bias"),
          .finish = {Activation(activation), numbers[0], numbers[1], numbers[2], numbers[3]}};
}

// `window` holds the strides, the paddings and the dilations of both dimensions.
ConvolutionJob::Axis window_axis(const Call& call, int64_t in, int64_t taps, at::IntArrayRef window,
                                 int dim) {
  ConvolutionJob::Axis axis{.in = in,
                            .taps = taps,
                            .stride = window[dim],
                            .padding = window[2 + dim],
                            .dilation = window[4 + dim]};
  TORCH_CHECK_VALUE(axis.is_valid(), call.name, ": the window ", window, " with ", taps,
                    " taps is not valid");
  TORCH_CHECK_VALUE(axis.fits(), call.name, ": a window of ", axis.span(),
                    " does not fit in a size of ", in, " with a padding of ", axis.padding);
  axis.out = axis.pixels_that_fit();
  return axis;
}

// Adds the output and the residual to the job, and runs it.
Tensor launch_into(Call& call, ConvolutionJob& job, Tensor out, const OptionalTensor& residual) {
  Tensor dense_residual;
  if (pointer(residual)) {
    floats_of(call, *residual, "residual");
    call.expect_shape(*residual, out.sizes(), "residual");
    dense_residual = with_layout_of(call, *residual, out);
    job.residual = dense_residual.const_data_ptr<float>();
  }
  job.out = out.mutable_data_ptr<float>();
  if (out.numel() > 0) call.launch(job);
  return out;
}

}  // namespace

Tensor fused_conv2d(const Tensor& x, const Tensor& weight, const OptionalTensor& winograd,
                    const Tensor& bias, const OptionalTensor& residual, std::vector<int64_t> window,
                    int64_t activation, const Tensor& coefficients) {
  constexpr int64_t kPanel = ConvolutionJob::kPanel;
  Call call("fused_conv2d", {&x});
  floats_of(call, x, "x");
  ConvolutionJob job = finishing_job(call, bias, activation, coefficients);
  job.is_depthwise = weight.dim() == 3;
  TORCH_CHECK_VALUE(window.size() == 6 && (job.is_depthwise || weight.dim() == 5), call.name,
                    ": the window or the weight has the wrong rank");
  job.in_channels = job.is_depthwise ? job.out_channels : weight.size(3);
  TORCH_CHECK_VALUE(x.dim() == 4 && x.size(1) == job.in_channels && x.size(1) > 0, call.name,
                    ": x should be (N, ", job.in_channels, ", H, W), but has shape ", x.sizes());
  job.images = x.size(0);
  const int64_t first_tap_dim = job.is_depthwise ? 0 : 1;
  const int64_t tap_rows = weight.size(first_tap_dim), tap_columns = weight.size(first_tap_dim + 1);
  job.down = window_axis(call, x.size(2), tap_rows, window, 0);
  job.across = window_axis(call, x.size(3), tap_columns, window, 1);

  const int64_t panels = ceil_div(job.out_channels, kPanel);
  if (job.is_depthwise) {
    job.weight = packed(call, weight, {tap_rows, tap_columns, job.in_channels}, "weight");
  } else {
    const std::array shape{panels, tap_rows, tap_columns, job.in_channels, kPanel};
    job.weight = packed(call, weight, shape, "weight");
  }
  if (pointer(winograd)) {
    TORCH_CHECK_VALUE(job.suits_winograd(), call.name,
                      ": winograd needs a window of 3x3 and strides of 1");
    const std::array shape{ConvolutionJob::kWinogradPoints, panels, job.in_channels, kPanel};
    job.winograd = packed(call, *winograd, shape, "winograd");
  }

  const auto with_channels_last = [&](int64_t channels, int64_t height, int64_t width) {
    return call.empty({job.images, channels, height, width},
                      {height * width * channels, 1, width * channels, channels}, at::kFloat);
  };
  const bool has_channels_last = x.is_contiguous(at::MemoryFormat::ChannelsLast);
  const bool is_picture =
      !has_channels_last && x.is_contiguous() && !job.winograd && job.may_have_channels_first();
  Tensor dense_x = x;
  if (!has_channels_last && !is_picture) {
    dense_x = with_channels_last(job.in_channels, job.down.in, job.across.in).copy_(x);
  }
  job.x = dense_x.const_data_ptr<float>();
  job.channel_stride = is_picture ? job.down.in * job.across.in : 1;
  job.pixel_stride = is_picture ? 1 : job.in_channels;
  Tensor out = with_channels_last(job.out_channels, job.down.out, job.across.out);
  return launch_into(call, job, std::move(out), residual);
}

Tensor fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const OptionalTensor& residual, int64_t activation,
                    const Tensor& coefficients) {
  constexpr int64_t kPanel = ConvolutionJob::kPanel;
  Call call("fused_linear", {&x});
  floats_of(call, x, "x");
  ConvolutionJob job = finishing_job(call, bias, activation, coefficients);
  TORCH_CHECK_VALUE(weight.dim() == 3, call.name, ": the weight has the wrong rank");
  job.in_channels = weight.size(1);
  TORCH_CHECK_VALUE(x.dim() > 0 && x.size(-1) == job.in_channels && x.size(-1) > 0, call.name,
                    ": x should be (..., ", job.in_channels, "), but has shape ", x.sizes());
  const std::array weight_shape{ceil_div(job.out_channels, kPanel), job.in_channels, kPanel};
  job.weight = packed(call, weight, weight_shape, "weight");

  job.take_rows(x.numel() / job.in_channels, job.in_channels);
  const Tensor dense_x = x.contiguous();
  job.x = dense_x.const_data_ptr<float>();
  std::vector<int64_t> shape = x.sizes().vec();
  shape.back() = job.out_channels;
  return launch_into(call, job, call.empty(shape, at::kFloat), residual);
}

std::tuple<Tensor, Tensor, Tensor> fused_lstm(const Tensor& gates, const Tensor& weight,
                                              const Tensor& hidden, const Tensor& cell) {
  constexpr int64_t kPanel = ConvolutionJob::kPanel;
  Call call("fused_lstm", {&gates});
  TORCH_CHECK_VALUE(weight.dim() == 4 && weight.numel() > 0 && weight.size(0) <= 2, call.name,
                    ": the weight cannot have shape ", weight.sizes());
  TORCH_CHECK_VALUE(gates.dim() == 3, call.name, ": gates has the wrong rank");
  const int64_t directions = weight.size(0), width = weight.size(2);
  const int64_t steps = gates.size(0), sequences = gates.size(1);
  const auto copy_of_state = [&](const Tensor& state) {
    floats_of(call, state, "the state");
    call.expect_shape(state, {directions, sequences, width}, "the state");
    return call.empty(state.sizes(), at::kFloat).copy_(state);
  };
  const Tensor last_hidden = copy_of_state(hidden), last_cell = copy_of_state(cell);
  const Tensor dense_gates = gates.contiguous();
  const std::array weight_shape{directions, ceil_div(4 * width, kPanel), width, kPanel};
  LstmJob job{
      .steps = steps,
      .sequences = sequences,
      .width = width,
      .directions = directions,
      .gates = packed(call, dense_gates, {steps, sequences, directions * 4 * width}, "gates"),
      .weight = packed(call, weight, weight_shape, "weight"),
      .hidden = last_hidden.mutable_data_ptr<float>(),
      .cell = last_cell.mutable_data_ptr<float>()};
  const Tensor out = call.empty({steps, sequences, directions * width}, at::kFloat);
  job.out = out.mutable_data_ptr<float>();
  if (out.numel() > 0) call.launch(job);
  return {out, last_hidden, last_cell};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<fused_lstm>(m,
                     "fused_lstm(Tensor gates, Tensor weight, Tensor hidden, Tensor cell)"
                     " -> (Tensor, Tensor, Tensor)");
  define<fused_conv2d>(m,
                       "fused_conv2d(Tensor x, Tensor weight, Tensor? winograd, Tensor bias,"
                       " Tensor? residual, int[] window, int activation, Tensor coefficients)"
                       " -> Tensor");
  define<fused_linear>(m,
                       "fused_linear(Tensor x, Tensor weight, Tensor bias, Tensor? residual,"
                       " int activation, Tensor coefficients) -> Tensor");
}

}  // namespace tpo::ops
