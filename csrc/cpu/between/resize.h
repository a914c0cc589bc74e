// Resizing. A row of the input is widened once, and then serves each output row that reads it.
#pragma once

#include <vector>

#include "cpu/common/floats.h"
#include "cpu/common/heap_array.h"
#include "jobs/between.h"

namespace tpo::CPU_CAPABILITY::between {

// The two input positions that one output reads.
struct Neighbours {
  int64_t first, second;
  float share_of_second;
};

// In float32, as torch finds them.
inline Neighbours neighbours_of(ResizeJob::Method method, int64_t position, int64_t in,
                                int64_t out) {
  const float step = float(in) / out;
  float source = position * step;
  if (method == ResizeJob::kLinearByEdges) source = max(step * (position + 0.5f) - 0.5f, 0.f);
  if (method == ResizeJob::kLinearByCorners) source = position * (float(in - 1) / (out - 1));
  const int64_t first = in == out ? position : min(int64_t(source), in - 1);
  if (method == ResizeJob::kNearest || in == out) return {first, first, 0};
  return {first, min(first + 1, in - 1), min(source - first, 1.f)};
}

TPO_INLINE void blend(const float* first, const float* second, float share, float* out, int64_t n) {
  for_each_vector(n, [&](int64_t i, auto... count) TPO_LAMBDA {
    const Floats of_first = Floats::loadu(first + i, count...) * Floats(1 - share);
    fmadd(Floats::loadu(second + i, count...), Floats(share), of_first).store(out + i, count...);
  });
}

inline void widen(const ResizeJob& job, const std::vector<Neighbours>& columns, const float* row,
                  float* out) {
  const int64_t channels = job.channels;
  for (const auto& [first, second, share] : columns) {
    const float* const from = row + first * channels;
    if (job.method == ResizeJob::kNearest) {
      for_each_vector(channels, [&](int64_t i, auto... count) TPO_LAMBDA {
        Floats::loadu(from + i, count...).store(out + i, count...);
      });
    } else {
      blend(from, row + second * channels, share, out, channels);
    }
    out += channels;
  }
}

inline void run_resize(const ResizeJob& job) {
  std::vector<Neighbours> columns(job.width);
  for (int64_t i = 0; i < job.width; ++i) {
    columns[i] = neighbours_of(job.method, i, job.in_width, job.width);
  }
  const int64_t row_size = job.width * job.channels;

  parallel(job.images * job.height, row_size, [&](int64_t begin, int64_t end) {
    // Two neighbouring rows of the input differ in their parity, which so chooses their places.
    const HeapArray<float> widened(job.method == ResizeJob::kNearest ? 0 : 2 * row_size);
    int64_t held[2] = {-1, -1};
    const auto input_row = [&](int64_t row) { return job.x + row * job.in_width * job.channels; };
    const auto widened_row = [&](int64_t row) {
      float* const place = widened.data() + row % 2 * row_size;
      if (std::exchange(held[row % 2], row) != row) widen(job, columns, input_row(row), place);
      return place;
    };
    for (int64_t row = begin; row < end; ++row) {
      const int64_t top = row / job.height * job.in_height;
      const auto [first, second, share] =
          neighbours_of(job.method, row % job.height, job.in_height, job.height);
      float* const out = job.out + row * row_size;
      if (job.method == ResizeJob::kNearest) {
        widen(job, columns, input_row(top + first), out);
      } else {
        blend(widened_row(top + first), widened_row(top + second), share, out, row_size);
      }
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::between
