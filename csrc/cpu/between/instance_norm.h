// Instance norm, with vectors along the channels.
#pragma once

#include "cpu/common/floats.h"
#include "jobs/between.h"

namespace tpo::CPU_CAPABILITY::between {

// Of term(pixel). Blocks are summed on their own, so that a large map's mean stays accurate.
template <class Term>
TPO_INLINE Floats mean_over(int64_t pixels, const Term& term) {
  constexpr int64_t kBlock = 256;
  Floats total(0);
  for (int64_t first = 0; first < pixels; first += kBlock) {
    Floats sum(0);
    for (int64_t i = first; i < min(first + kBlock, pixels); ++i) sum = sum + term(i);
    total = total + sum;
  }
  return total / Floats(pixels);
}

// One vector of channels of one image.
template <class... Count>
TPO_INLINE void normalise_channels(const InstanceNormJob& job, int64_t image, int64_t channel,
                                   Count... count) {
  const int64_t pixels = job.pixels, stride = job.channels;
  const float* const x = job.x + image * pixels * stride + channel;
  float* const out = job.out + image * pixels * stride + channel;
  // Measured from the first pixel, the values keep their digits however large their mean is.
  const Floats origin = Floats::loadu(x, count...);
  const auto value = [&](int64_t i)
                         TPO_LAMBDA { return Floats::loadu(x + i * stride, count...) - origin; };
  const Floats mean = mean_over(pixels, value);
  const Floats variance = mean_over(
      pixels, [&](int64_t i) TPO_LAMBDA { return (value(i) - mean) * (value(i) - mean); });
  const Floats deviation = (variance + Floats(job.epsilon)).sqrt();
  const Floats factor = Floats::loadu(job.weight + channel, count...) / deviation;
  const Floats bias = Floats::loadu(job.bias + channel, count...);
  for (int64_t i = 0; i < pixels; ++i) {
    fmadd(value(i) - mean, factor, bias).store(out + i * stride, count...);
  }
}

inline void run_instance_norm(const InstanceNormJob& job) {
  const int64_t vectors = ceil_div(job.channels, kWidth);
  parallel(job.images * vectors, 3 * job.pixels * kWidth, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t channel = task % vectors * kWidth;
      for_each_vector(min(kWidth, job.channels - channel), [&](int64_t, auto... count) TPO_LAMBDA {
        normalise_channels(job, task / vectors, channel, count...);
      });
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::between
