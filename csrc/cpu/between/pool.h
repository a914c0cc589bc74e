// Pooling, with vectors along the channels.
#pragma once

#include "cpu/common/floats.h"
#include "jobs/between.h"

namespace tpo::CPU_CAPABILITY::between {

// The pixels of one window, from its first channel.
struct Rectangle {
  const float* x;
  int64_t rows, row_stride;
  int64_t columns, column_stride;
};

// Each row is combined on its own, so that a large window's sum stays accurate.
template <class Combine, class... Count>
TPO_INLINE Floats combine_window(const Rectangle& window, int64_t channel, const Floats start,
                                 const Combine& combine, Count... count) {
  Floats total = start;
  for (int64_t row = 0; row < window.rows; ++row) {
    const float* const x = window.x + row * window.row_stride + channel;
    const auto pixel = [&](int64_t column) TPO_LAMBDA {
      return Floats::loadu(x + column * window.column_stride, count...);
    };
    Floats of_row = pixel(0);
    int64_t i = 1;
    for (; i + 4 <= window.columns; i += 4) {
      const Floats first = combine(pixel(i), pixel(i + 1));
      of_row = combine(of_row, combine(first, combine(pixel(i + 2), pixel(i + 3))));
    }
    for (; i < window.columns; ++i) of_row = combine(of_row, pixel(i));
    total = combine(total, of_row);
  }
  return total;
}

// A large map is read once, and in order: each row is added to the sums of all channels.
inline void mean_of_large_window(Rectangle window, int64_t channels, float count, float* out) {
  const int64_t rows = std::exchange(window.rows, 1);
  for (int64_t row = 0; row < rows; ++row, window.x += window.row_stride) {
    const Floats divisor(row == rows - 1 ? count : 1);
    for_each_vector(channels, [&](int64_t channel, auto... lanes) TPO_LAMBDA {
      const Floats before = row ? Floats::loadu(out + channel, lanes...) : Floats(0);
      const Floats sum = combine_window(window, channel, before, std::plus(), lanes...);
      (sum / divisor).store(out + channel, lanes...);
    });
  }
}

inline void pool_pixel(const PoolJob& job, const Rectangle& window, int64_t channels, float count,
                       float* out) {
  constexpr int64_t kLargeWindow = 64;
  if (!job.takes_maximum && window.rows * window.columns > kLargeWindow) {
    return mean_of_large_window(window, channels, count, out);
  }
  const auto larger = [](Floats a, Floats b) { return at::vec::maximum(a, b); };
  const Floats share(1 / count);
  for_each_vector(channels, [&](int64_t channel, auto... lanes) TPO_LAMBDA {
    if (job.takes_maximum) {
      combine_window(window, channel, Floats(-INFINITY), larger, lanes...)
          .store(out + channel, lanes...);
    } else {
      (combine_window(window, channel, Floats(0), std::plus(), lanes...) * share)
          .store(out + channel, lanes...);
    }
  });
}

inline void run_pool(const PoolJob& job) {
  const auto &down = job.down, &across = job.across;
  // With few rows of output, as in a global pool, threads share the channels.
  constexpr int64_t kFewRows = 4, kChannelsInPart = 64;
  const int64_t out_rows = job.images * down.out;
  const int64_t part_size = out_rows < kFewRows ? min(kChannelsInPart, job.channels) : job.channels;
  const int64_t parts = ceil_div(job.channels, part_size);
  const int64_t cost =
      ceil_div(max(down.in, down.taps * down.out), down.out) * across.in * part_size;

  parallel(out_rows * parts, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / parts, channel = task % parts * part_size;
      const PoolJob::Window rows = down.window(row % down.out);
      const int64_t row_stride = across.in * job.channels;
      const float* const x = job.x + (row / down.out * down.in + rows.begin) * row_stride + channel;
      for (int64_t column = 0; column < across.out; ++column) {
        const PoolJob::Window columns = across.window(column);
        const Rectangle window{x + columns.begin * job.channels, rows.end - rows.begin, row_stride,
                               columns.end - columns.begin, job.channels};
        pool_pixel(job, window, min(part_size, job.channels - channel),
                   rows.counted * columns.counted,
                   job.out + (row * across.out + column) * job.channels + channel);
        allow_interruption(window.rows * window.columns * part_size);
      }
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::between
