// Turns a convolution's sums into its output, while they are still in the cache.
#pragma once

#include "cpu/common/floats.h"
#include "jobs/convolution.h"

namespace tpo::CPU_CAPABILITY::convolution {

// The sums of some channels of some pixels, and the place of their outputs.
struct Sums {
  const float* data;
  int64_t stride;  // from one pixel's sums to the next
  int64_t pixels, channels;
  int64_t first_pixel, first_channel;
  int64_t pixel_step = 1;  // in the output
};

// A Step holds the same channels of two pixels, since channels seldom fill whole steps.
template <class Function>
__attribute__((noinline)) void finish_with(const ConvolutionJob& job, const Sums& given,
                                           const Function activate) {
  // A copy stays in registers. Passing it by value would make each call wait for a store.
  const Sums sums = given;
  const Step<float> scale(job.finish.scale), shift(job.finish.shift);
  const float* const bias = job.bias + sums.first_channel;
  const int64_t start = sums.first_pixel * job.out_channels + sums.first_channel;
  const int64_t out_stride = sums.pixel_step * job.out_channels;
  const float* const residual = job.residual ? job.residual + start : nullptr;
  float* const out = job.out + start;

  for (int64_t first = 0; first < sums.pixels; first += 2) {
    const int64_t second = min(first + 1, sums.pixels - 1);
    const auto finish_vector = [&](int64_t channel, auto... count) TPO_LAMBDA {
      const auto load_pair = [&](const float* from, int64_t stride) TPO_LAMBDA {
        return Step<float>(Floats::loadu(from + first * stride + channel, count...),
                           Floats::loadu(from + second * stride + channel, count...));
      };
      Step<float> value = load_pair(sums.data, sums.stride) + load_pair(bias, 0);
      if (residual) value = value + load_pair(residual, out_stride);
      value = fmadd(activate(value), scale, shift);
      value.lo.store(out + first * out_stride + channel, count...);
      value.hi.store(out + second * out_stride + channel, count...);
    };
    int64_t channel = 0;
    for (; channel + kWidth <= sums.channels; channel += kWidth) finish_vector(channel);
    if (channel < sums.channels) finish_vector(channel, sums.channels - channel);
  }
}

// The sums may lie in the output itself.
inline void finish(const ConvolutionJob& job, const Sums& sums) {
  with_activation(job.finish, [&](const auto& activate) { finish_with(job, sums, activate); });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
