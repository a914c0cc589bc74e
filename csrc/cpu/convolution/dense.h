// A convolution as a product of matrices. A row is the window of one output pixel.
//
// The windows of a block of pixels are copied side by side, unless each is just one input pixel.
#pragma once

#include "cpu/convolution/product.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int64_t kMostPixels = 16 * kTileRows;  // in a block

inline void copy_window(const ConvolutionJob& job, const float* image, int64_t row, int64_t column,
                        float* to) {
  const auto &down = job.down, &across = job.across;
  const int64_t channels = job.in_channels;
  for (int64_t tap_row = 0; tap_row < down.taps; ++tap_row) {
    const int64_t y = down.source(row, tap_row);
    for (int64_t tap = 0; tap < across.taps; ++tap, to += channels) {
      const int64_t x = across.source(column, tap);
      if (!down.holds(y) || !across.holds(x)) {
        std::fill_n(to, channels, 0.f);
        continue;
      }
      const float* const from = image + (y * across.in + x) * job.pixel_stride;
      if (job.channel_stride == 1 && channels >= kWidth) {
        for (int64_t c = 0; c < channels - kWidth; c += kWidth)
          Floats::loadu(from + c).store(to + c);
        Floats::loadu(from + channels - kWidth).store(to + channels - kWidth);
      } else {
        for (int64_t c = 0; c < channels; ++c) to[c] = from[c * job.channel_stride];
      }
    }
  }
}

inline bool lies_inside(const ConvolutionJob::Axis& axis, int64_t pixel) {
  return axis.source(pixel, 0) >= 0 && axis.source(pixel, axis.taps - 1) < axis.in;
}

class Windows {
 public:
  explicit Windows(const ConvolutionJob& job) : job_(job) {
    if (job.in_channels >= kWidth) return;
    for (int64_t row = 0; row < job.down.taps; ++row) {
      for (int64_t column = 0; column < job.across.taps; ++column) {
        const int64_t pixel =
            row * job.down.dilation * job.across.in + column * job.across.dilation;
        for (int64_t channel = 0; channel < job.in_channels; ++channel) {
          offsets_.push_back(pixel * job.pixel_stride + channel * job.channel_stride);
        }
      }
    }
  }

  void copy(const Block& block, int64_t depth, float* to) const {
    const auto &down = job_.down, &across = job_.across;
    int64_t column = block.first_row % across.out;
    int64_t row = block.first_row / across.out % down.out;
    int64_t index = block.first_row / across.out / down.out;
    for (int64_t pixel = 0; pixel < block.rows; ++pixel, to += depth) {
      const float* const image = job_.image(index);
      if (!offsets_.empty() && lies_inside(down, row) && lies_inside(across, column)) {
        const int64_t corner = down.source(row, 0) * across.in + across.source(column, 0);
        const float* const from = image + corner * job_.pixel_stride;
#pragma GCC unroll 4
        for (int64_t k = 0; k < depth; ++k) to[k] = from[offsets_[k]];
      } else {
        copy_window(job_, image, row, column, to);
      }
      if (++column < across.out) continue;
      column = 0;
      if (++row < down.out) continue;
      row = 0;
      ++index;
    }
  }

 private:
  const ConvolutionJob& job_;
  // Of each element of a window from its corner, if there are too few channels for a vector.
  std::vector<int64_t> offsets_;
};

inline bool is_one_to_one(const ConvolutionJob::Axis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.padding == 0;
}

inline void run_dense(const ConvolutionJob& job) {
  const int64_t depth = job.down.taps * job.across.taps * job.in_channels;
  const bool reads_in_place =
      is_one_to_one(job.down) && is_one_to_one(job.across) && job.channel_stride == 1;
  const Blocks blocks(job, job.out_pixels(), kMostPixels);
  const int64_t most_rows = min(kMostPixels, job.out_pixels());
  const Windows windows(job);

  parallel(blocks.count(), blocks.cost(depth), [&](int64_t begin, int64_t end) {
    const Buffer sums(most_rows * kChunk), copies(reads_in_place ? 0 : most_rows * depth);
    for (int64_t index = begin; index < end; ++index) {
      const Block block = blocks[index];
      if (!reads_in_place) windows.copy(block, depth, copies.data());
      const float* const rows = reads_in_place ? job.x + block.first_row * depth : copies.data();
      for (int64_t column = block.first_column; column < block.end_column; column += kChunk) {
        const int64_t columns = min(kChunk, block.end_column - column);
        multiply({.rows = rows,
                  .row_count = block.rows,
                  .row_stride = depth,
                  .panels = job.weight + column * depth,
                  .depth = depth,
                  .columns = columns,
                  .sums = sums.data()});
        finish(job, {.data = sums.data(),
                     .stride = kChunk,
                     .pixels = block.rows,
                     .channels = columns,
                     .first_pixel = block.first_row,
                     .first_channel = column});
      }
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
