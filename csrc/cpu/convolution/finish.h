// Turns a convolution's sums into its output, while they are still in the cache.
#pragma once

#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/common/vec.h"
#include "jobs/convolution.h"
#include "math/sigmoid.h"

namespace tpo::CPU_CAPABILITY::convolution {

using Floats = Vec<float>;
constexpr int64_t kWidth = Floats::size();

// The sums of some channels of some pixels, and the place of their outputs.
struct Sums {
  const float* data;
  int64_t stride;  // from one pixel's sums to the next
  int64_t pixels, channels;
  int64_t first_pixel, first_channel;
  int64_t pixel_step = 1;  // in the output
};

// x times the normal distribution's P(X < x). Its tail is formula 7.1.26 of Abramowitz and Stegun,
// whose error is under 1e-7.
template <class V>
TPO_INLINE V gelu(V x) {
  const V t = V(1) / fmadd(x.abs(), V(0.3275911f * float(M_SQRT1_2)), V(1));
  const V series =
      math::polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
  const V tail = V(0.5f) * t * series * math::exp_nonpositive(V(-0.5f) * x * x);
  return x * math::where(x > V(0), V(1) - tail, tail);
}

TPO_INLINE Step<float> clamp(Step<float> x, float low, float high) {
  return clamp_max(clamp_min(x, Step<float>(low)), Step<float>(high));
}

// A Step holds the same channels of two pixels, since channels seldom fill whole steps.
template <class Function>
__attribute__((noinline)) void finish_with(const ConvolutionJob& job, const Sums& given,
                                           const Function activate) {
  // A copy stays in registers. Passing it by value would make each call wait for a store.
  const Sums sums = given;
  const Step<float> scale(job.scale), shift(job.shift);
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

// For an activation whose exponential underflows where it saturates.
template <class Function>
void finish_with_exponential(const ConvolutionJob& job, const Sums& sums,
                             const Function& activate) {
  const FlushDenormals flush;
  finish_with(job, sums, activate);
}

// The sums may lie in the output itself.
inline void finish(const ConvolutionJob& job, const Sums& sums) {
  using V = Step<float>;
  const float alpha = job.alpha, beta = job.beta;
  switch (job.activation) {
    case Activation::kClamp:
      return finish_with(job, sums, [=](V x) { return clamp(x, alpha, beta); });
    case Activation::kLeakyRelu:
      return finish_with(job, sums, [=](V x) { return math::where(x > V(0), x, x * V(alpha)); });
    case Activation::kHardsigmoid:
      return finish_with(job, sums, [=](V x) { return clamp(fmadd(x, V(alpha), V(beta)), 0, 1); });
    case Activation::kHardswish:
      return finish_with(job, sums,
                         [=](V x) { return x * clamp(fmadd(x, V(1.f / 6), V(0.5f)), 0, 1); });
    case Activation::kSigmoid:
      return finish_with_exponential(job, sums, [](V x) { return math::sigmoid(x); });
    case Activation::kSilu:
      return finish_with_exponential(job, sums, [](V x) { return x * math::sigmoid(x); });
    case Activation::kGelu:
      return finish_with_exponential(job, sums, [](V x) { return gelu(x); });
    default:
      return finish_with(job, sums, [](V x) { return x; });
  }
}

}  // namespace tpo::CPU_CAPABILITY::convolution
