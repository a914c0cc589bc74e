// A convolution in which each channel has a filter of its own. Vectors run along the channels.
//
// A *group* of neighbouring pixels is summed in registers. Their windows overlap, so each input is
// loaded once, and goes to every pixel whose window holds it.
#pragma once

#include "cpu/convolution/finish.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int kGroup = 8;
// The inputs in one row of a group's windows.
template <int Taps, int Stride>
constexpr int kInputs = (kGroup - 1) * Stride + Taps;

// The part of [0, count) for which first + i * step lies inside an axis of the input.
struct Inside {
  int64_t begin = 0, end;

  Inside(const ConvolutionJob::Axis& axis, int64_t first, int64_t step, int64_t count)
      : end(count) {
    while (begin < end && !axis.holds(first + begin * step)) ++begin;
    while (begin < end && !axis.holds(first + (end - 1) * step)) --end;
  }
};

// Adds `Taps` neighbouring taps of one row. Input i lies at x[first + i * step], and is read only
// if `present` has its bit. Each pixel's window starts `Stride` inputs after the one before.
template <int Taps, int Stride, class... Count>
TPO_INLINE void add_taps(Registers<kGroup>& sums, const float* x, int64_t first, int64_t step,
                         uint32_t present, const float* weight, int64_t channels, Count... count) {
  Registers<Taps> weights;
  weights.for_each([&](Floats& value, int tap, int)
                       TPO_LAMBDA { value = Floats::loadu(weight + tap * channels, count...); });
  Registers<kInputs<Taps, Stride>>().for_each([&](Floats input, int i, int) TPO_LAMBDA {
    if (!(present >> i & 1)) return;
    input = Floats::loadu(x + (first + i * step), count...);
    sums.for_each([&](Floats& sum, int pixel, int) TPO_LAMBDA {
      const int tap = i - pixel * Stride;
      if (tap >= 0 && tap < Taps) sum = fmadd(input, weights[tap], sum);
    });
  });
}

// Writes one row of the output. With `Taps` of 1, it takes any window, a tap at a time.
// `count` is given only if the channels do not fill a vector.
template <int Taps, int Stride, class... Count>
__attribute__((noinline)) void convolve_row(const ConvolutionJob& job, int64_t out_row,
                                            Count... count) {
  constexpr uint32_t kAll = (1 << kInputs<Taps, Stride>)-1;
  const auto down = job.down, across = job.across;
  const int64_t channels = job.in_channels, row = out_row % down.out;
  const float* const image = job.image(out_row / down.out);
  const Inside tap_rows(down, down.source(row, 0), down.dilation, down.taps);
  const int64_t spacing = Taps == 1 ? across.stride : 1;  // of a group's inputs
  const auto present_from = [&](int64_t column) {
    const Inside inputs(across, column, spacing, kInputs<Taps, Stride>);
    return (uint32_t{1} << inputs.end) - (uint32_t{1} << inputs.begin);
  };

  for (int64_t column = 0; column < across.out; column += kGroup) {
    const uint32_t present_first = present_from(across.source(column, 0));
    for (int64_t start = 0; start < channels; start += kWidth) {
      const int64_t channel = sizeof...(count) ? 0 : min(start, channels - kWidth);
      Registers<kGroup> sums;
      const auto add_rows = [&](int64_t tap, uint32_t present) TPO_LAMBDA {
        for (int64_t i = tap_rows.begin; i < tap_rows.end; ++i) {
          const int64_t pixel = down.source(row, i) * across.in + across.source(column, tap);
          const float* const weight = job.weight + (i * across.taps + tap) * channels + channel;
          add_taps<Taps, Stride>(sums, image, pixel * channels + channel, spacing * channels,
                                 present, weight, channels, count...);
        }
      };
      for (int64_t tap = 0; tap < (Taps == 1 ? across.taps : 1); ++tap) {
        const uint32_t present = tap ? present_from(across.source(column, tap)) : present_first;
        // With a constant, the tests for the padding fall away.
        present == kAll ? add_rows(tap, kAll) : add_rows(tap, present);
      }
      finish_tile(job, sums,
                  {out_row * across.out + column, across.out - column, channel,
                   sizeof...(count) ? channels : kWidth});
    }
  }
}

inline void convolve_any_row(const ConvolutionJob& job, int64_t row) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return job.across.taps == taps && job.across.stride == stride && job.across.dilation == 1;
  };
  const int64_t channels = job.in_channels;
  if constexpr (kIsTuned) {
    if (channels >= kWidth) {
      if (is(3, 1)) return convolve_row<3, 1>(job, row);
      if (is(3, 2)) return convolve_row<3, 2>(job, row);
      if (is(5, 1)) return convolve_row<5, 1>(job, row);
      if (is(5, 2)) return convolve_row<5, 2>(job, row);
      if (is(7, 1)) return convolve_row<7, 1>(job, row);
    } else if (is(3, 1)) {
      return convolve_row<3, 1>(job, row, channels);
    }
  }
  channels >= kWidth ? convolve_row<1, 1>(job, row) : convolve_row<1, 1>(job, row, channels);
}

inline void run_depthwise(const ConvolutionJob& job) {
  const int64_t row_size = job.across.out * job.out_channels;
  const int64_t cost = ceil_div(row_size * job.down.taps * job.across.taps, int64_t{4});
  parallel(job.images * job.down.out, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      convolve_any_row(job, row);
      activate_outputs(job, {row * job.across.out, job.across.out, 0, job.out_channels});
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
