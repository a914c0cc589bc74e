// A convolution in which each channel has a filter of its own. Vectors run along the channels.
//
// A *group* of neighbouring pixels shares each load of a weight, if the same taps of their windows
// lie inside the input.
#pragma once

#include "cpu/convolution/finish.h"

namespace tpo::CPU_CAPABILITY::convolution {

// The taps of a window that lie inside the input, along one axis.
struct TapRange {
  int64_t begin, count;

  TapRange(const ConvolutionJob::Axis& axis, int64_t pixel) {
    begin = 0;
    int64_t end = axis.taps;
    while (begin < end && !axis.holds(axis.source(pixel, begin))) ++begin;
    while (begin < end && !axis.holds(axis.source(pixel, end - 1))) --end;
    count = end - begin;
  }

  bool operator==(const TapRange&) const = default;
};

// The windows of some neighbouring pixels, from their first tap that lies inside the input.
struct Group {
  const float *x, *weight;
  float* out;
  int64_t tap_rows, tap_columns;
};

// `count` is given only for a partial vector.
template <int Pixels, int Vectors, class... Count>
TPO_INLINE void sum_vectors(const ConvolutionJob& job, const Group& group, int64_t channel,
                            Count... count) {
  const int64_t channels = job.in_channels;
  const int64_t pixel_step = job.across.stride * channels;
  const int64_t tap_step = job.across.dilation * channels;
  Floats totals[Pixels * Vectors];
#pragma GCC unroll 8
  for (Floats& total : totals) total = Floats(0);
  for (int64_t row = 0; row < group.tap_rows; ++row) {
    const float* x = group.x + row * job.down.dilation * job.across.in * channels + channel;
    const float* weight = group.weight + row * job.across.taps * channels + channel;
    for (int64_t tap = 0; tap < group.tap_columns; ++tap, x += tap_step, weight += channels) {
#pragma GCC unroll 8
      for (int i = 0; i < Pixels * Vectors; ++i) {
        const int64_t lane = i / Pixels * kWidth;
        const Floats input = Floats::loadu(x + i % Pixels * pixel_step + lane, count...);
        totals[i] = fmadd(input, Floats::loadu(weight + lane, count...), totals[i]);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Pixels * Vectors; ++i) {
    totals[i].store(group.out + i % Pixels * channels + channel + i / Pixels * kWidth, count...);
  }
}

template <int Pixels>
TPO_INLINE void sum_group(const ConvolutionJob& job, const Group& group) {
  constexpr int kVectors = Pixels == 1 ? 4 : 8 / Pixels;
  const int64_t channels = job.in_channels;
  if (channels < kWidth) return sum_vectors<Pixels, 1>(job, group, 0, channels);
  int64_t channel = 0;
  for (; kVectors > 1 && channel + kVectors * kWidth <= channels; channel += kVectors * kWidth) {
    sum_vectors<Pixels, kVectors>(job, group, channel);
  }
  for (; channel < channels; channel += kWidth) {
    sum_vectors<Pixels, 1>(job, group, min(channel, channels - kWidth));
  }
}

// For at least `Pixels` pixels that have the same taps. The last group may overlap the one before.
template <int Pixels>
__attribute__((noinline)) void sum_run(const ConvolutionJob& job, const Group first,
                                       int64_t pixels) {
  for (int64_t start = 0; start < pixels; start += Pixels) {
    const int64_t skipped = min(start, pixels - Pixels) * job.in_channels;
    Group group = first;
    group.x += skipped * job.across.stride;
    group.out += skipped;
    sum_group<Pixels>(job, group);
  }
}

// Writes the sums of one row of pixels to the output.
inline void sum_row(const ConvolutionJob& job, const float* image, int64_t row, float* out) {
  const auto &down = job.down, &across = job.across;
  const int64_t channels = job.in_channels;
  const TapRange rows(down, row);
  for (int64_t column = 0; column < across.out;) {
    const TapRange columns(across, column);
    int64_t pixels = 1;
    if (across.lies_inside(column)) pixels = across.end_of_inside() - column;
    while (columns.count && column + pixels < across.out &&
           TapRange(across, column + pixels) == columns) {
      ++pixels;
    }
    const int64_t corner =
        down.source(row, rows.begin) * across.in + across.source(column, columns.begin);
    const Group first{.x = rows.count && columns.count ? image + corner * channels : image,
                      .weight = job.weight + (rows.begin * across.taps + columns.begin) * channels,
                      .out = out + column * channels,
                      .tap_rows = columns.count ? rows.count : 0,
                      .tap_columns = columns.count};
    if (pixels >= 24) {
      sum_run<8>(job, first, pixels);
    } else if (pixels >= 4) {
      sum_run<4>(job, first, pixels);
    } else {
      sum_run<1>(job, first, pixels);
    }
    column += pixels;
  }
}

inline void run_depthwise(const ConvolutionJob& job) {
  const int64_t row_size = job.across.out * job.out_channels;
  const int64_t cost = ceil_div(row_size * job.down.taps * job.across.taps, int64_t{4});
  parallel(job.images * job.down.out, cost, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* const out = job.out + row * row_size;
      sum_row(job, job.image(row / job.down.out), row % job.down.out, out);
      finish(job, {.data = out,
                   .stride = job.out_channels,
                   .pixels = job.across.out,
                   .channels = job.out_channels,
                   .first_pixel = row * job.across.out,
                   .first_channel = 0});
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
