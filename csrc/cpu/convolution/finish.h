// Turns a convolution's sums into its output.
//
// finish_tile() does so while they are in registers. An activation that takes many instructions is
// left to activate_outputs(), which must follow while the outputs are still in the cache.
#pragma once

#include "cpu/convolution/registers.h"
#include "jobs/convolution.h"

namespace tpo::CPU_CAPABILITY::convolution {

// Some channels of some pixels of the output.
struct Outputs {
  int64_t first_pixel, pixels;
  int64_t first_channel, channels;
  int64_t pixel_step = 1;
};

TPO_INLINE bool activates_in_registers(const Finish& finish) {
  return finish.activation == Activation::kNone || finish.activation == Activation::kClamp ||
         finish.activation == Activation::kHardswish;
}

// Only the last vector may be partial. The rows past `outputs.pixels` are dropped.
template <int Rows, int Vectors>
TPO_INLINE void finish_tile(const ConvolutionJob& job, Registers<Rows, Vectors>& sums,
                            const Outputs outputs) {
  const int64_t start = outputs.first_pixel * job.out_channels + outputs.first_channel;
  const int64_t stride = outputs.pixel_step * job.out_channels;
  const auto lanes = [&](int v) TPO_LAMBDA {
    return v < Vectors - 1 ? kWidth : outputs.channels - v * kWidth;
  };
  const auto change = [&](const auto& function) TPO_LAMBDA {
    sums.for_each([&](Floats& sum, int, int) TPO_LAMBDA { sum = function(sum); });
  };

  Registers<1, Vectors> bias;
  bias.for_each([&](Floats& value, int, int v) TPO_LAMBDA {
    value = Floats::loadu(job.bias + outputs.first_channel + v * kWidth, lanes(v));
  });
  sums.for_each([&](Floats& sum, int, int v) TPO_LAMBDA { sum = sum + bias[v]; });
  if (job.residual) {
    sums.for_each([&](Floats& sum, int row, int v) TPO_LAMBDA {
      if (row >= outputs.pixels) return;
      sum = sum + Floats::loadu(job.residual + start + row * stride + v * kWidth, lanes(v));
    });
  }
  const Finish& finish = job.finish;
  if (finish.activation == Activation::kClamp) {
    change([&](Floats x) TPO_LAMBDA { return math::clamp_between(x, finish.alpha, finish.beta); });
  } else if (finish.activation == Activation::kHardswish) {
    change([](Floats x) TPO_LAMBDA { return math::hardswish(x); });
  }
  if ((finish.scale != 1 || finish.shift != 0) && activates_in_registers(finish)) {
    const Floats scale(finish.scale), shift(finish.shift);
    change([&](Floats x) TPO_LAMBDA { return fmadd(x, scale, shift); });
  }
  float* const out = job.out + start;
  sums.for_each([&](Floats sum, int row, int v) TPO_LAMBDA {
    if (row < outputs.pixels) sum.store(out + row * stride + v * kWidth, lanes(v));
  });
}

template <class Function>
__attribute__((noinline)) void activate_with(const ConvolutionJob& job, const Outputs& outputs,
                                             const Function activate) {
  const Step<float> scale(job.finish.scale), shift(job.finish.shift);
  const int64_t stride = outputs.pixel_step * job.out_channels;
  float* const out = job.out + outputs.first_pixel * job.out_channels + outputs.first_channel;
  // Pixels that adjoin are one row, which fills the vectors even if the channels are few.
  const int64_t rows = stride == outputs.channels ? 1 : outputs.pixels;
  const int64_t length = outputs.pixels / rows * outputs.channels;
  for (int64_t row = 0; row < rows; ++row) {
    map_floats(out + row * stride, out + row * stride, length,
               [&](Step<float> x) TPO_LAMBDA { return fmadd(activate(x), scale, shift); });
  }
}

inline void activate_outputs(const ConvolutionJob& job, const Outputs& outputs) {
  if (activates_in_registers(job.finish)) return;
  with_activation(job.finish, [&](const auto& activate) { activate_with(job, outputs, activate); });
}

// Both steps, for sums in memory. Their rows are `stride` apart, and have room for whole vectors.
template <int MostPixels>
void finish_sums(const ConvolutionJob& job, const float* sums, int64_t stride,
                 const Outputs& outputs) {
  for (int64_t channel = 0; channel < outputs.channels; channel += kWidth) {
    Registers<MostPixels> tile;
    tile.for_each([&](Floats& sum, int row, int)
                      TPO_LAMBDA { sum = Floats::loadu(sums + row * stride + channel); });
    Outputs part = outputs;
    part.first_channel += channel;
    part.channels = min(kWidth, outputs.channels - channel);
    finish_tile(job, tile, part);
  }
  activate_outputs(job, outputs);
}

}  // namespace tpo::CPU_CAPABILITY::convolution
