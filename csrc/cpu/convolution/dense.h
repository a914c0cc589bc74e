// A convolution as a product of matrices. A row is the window of one output pixel.
//
// The windows of a block of pixels are copied side by side, unless each is just one input pixel, or
// the layer is *thin*: it has too few inputs to copy as vectors, or too few outputs to repay a
// copy.
#pragma once

#include "cpu/convolution/product.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int64_t kMostPixels = 16 * kTileRows;  // in a block

// The inputs that one output reads.
inline int64_t window_size(const ConvolutionJob& job) {
  return job.down.taps * job.across.taps * job.in_channels;
}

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

// Walks over the output's pixels in order.
struct Cursor {
  int64_t image, row, column;

  Cursor(const ConvolutionJob& job, int64_t pixel)
      : image(pixel / job.across.out / job.down.out),
        row(pixel / job.across.out % job.down.out),
        column(pixel % job.across.out) {}

  // It must not pass the start of the next row.
  void advance(const ConvolutionJob& job, int64_t pixels) {
    if ((column += pixels) < job.across.out) return;
    column = 0;
    if (++row < job.down.out) return;
    row = 0;
    ++image;
  }
};

inline void copy_windows(const ConvolutionJob& job, const Block& block, int64_t depth, float* to) {
  Cursor at(job, block.first_row);
  for (int64_t pixel = 0; pixel < block.rows; ++pixel, at.advance(job, 1)) {
    copy_window(job, job.image(at.image), at.row, at.column, to + pixel * depth);
  }
}

// Of each element of a window, from its corner.
inline std::vector<int64_t> offsets_in_window(const ConvolutionJob& job) {
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < job.down.taps; ++row) {
    for (int64_t column = 0; column < job.across.taps; ++column) {
      const int64_t pixel = row * job.down.dilation * job.across.in + column * job.across.dilation;
      for (int64_t channel = 0; channel < job.in_channels; ++channel) {
        offsets.push_back(pixel * job.pixel_stride + channel * job.channel_stride);
      }
    }
  }
  return offsets;
}

// Reads each run of windows where it lies. One that reaches into the padding is copied to `spare`.
inline void multiply_uncopied(const ConvolutionJob& job, const Block& block, Product product,
                              const int64_t* offsets, float* spare) {
  const auto &down = job.down, &across = job.across;
  product.row_stride = across.stride * job.pixel_stride;
  Cursor at(job, block.first_row);
  for (int64_t left = block.rows; left > 0; left -= product.row_count) {
    if (down.lies_inside(at.row) && across.lies_inside(at.column)) {
      const int64_t corner = down.source(at.row, 0) * across.in + across.source(at.column, 0);
      product.rows = job.image(at.image) + corner * job.pixel_stride;
      product.row_count = min(left, across.end_of_inside() - at.column);
      multiply(product, offsets);
    } else {
      copy_window(job, job.image(at.image), at.row, at.column, spare);
      product.rows = spare;
      product.row_count = 1;
      multiply(product);
    }
    product.first_pixel += product.row_count;
    at.advance(job, product.row_count);
  }
}

// Computes some output channels of any list of pixels, on this thread.
inline void convolve_pixels(const ConvolutionJob& job, const std::vector<int64_t>& pixels,
                            int64_t first_column, int64_t end_column) {
  if (pixels.empty()) return;
  const int64_t depth = window_size(job), count = pixels.size();
  const int64_t most_rows = min(kMostPixels, count);
  const HeapArray<float> sums(most_rows * kChunk), copies(most_rows * depth);
  for (int64_t first = 0; first < count; first += most_rows) {
    const int64_t rows = min(most_rows, count - first);
    for (int64_t i = 0; i < rows; ++i) {
      const Cursor at(job, pixels[first + i]);
      copy_window(job, job.image(at.image), at.row, at.column, copies.data() + i * depth);
    }
    for (int64_t column = first_column; column < end_column; column += kChunk) {
      const int64_t columns = min(kChunk, end_column - column);
      multiply({.rows = copies.data(),
                .row_count = rows,
                .row_stride = depth,
                .panels = job.weight + column * depth,
                .depth = depth,
                .columns = columns,
                .sums = sums.data()});
      for (int64_t i = 0; i < rows; ++i) {
        finish_sums<1>(job, sums.data() + i * kChunk, 0, {pixels[first + i], 1, column, columns});
      }
    }
  }
}

inline void run_dense(const ConvolutionJob& job) {
  const int64_t depth = window_size(job);
  const bool has_rows = job.is_pointwise() && job.channel_stride == 1;
  // Each window that reaches into the padding is multiplied alone, so those must be few.
  const bool has_few_edges = job.across.out >= 32 * max(job.across.padding, int64_t{1}) &&
                             job.down.out >= 32 * job.down.padding;
  const bool has_few_outputs = job.out_channels <= kPanel && has_few_edges;
  const bool is_thin = !has_rows && (job.in_channels < kWidth || has_few_outputs);
  const std::vector<int64_t> offsets = is_thin ? offsets_in_window(job) : std::vector<int64_t>();
  // A block's end cuts a run of thin windows short, so their blocks are long.
  const int64_t most_rows = min((is_thin ? 4 : 1) * kMostPixels, job.out_pixels());
  const Blocks blocks(job, job.out_pixels(), round_up(most_rows, kTileRows));

  parallel(blocks.count(), blocks.cost(depth), [&](int64_t begin, int64_t end) {
    const HeapArray<float> sums(most_rows * kChunk);
    const HeapArray<float> copies(has_rows ? 0 : (is_thin ? 1 : most_rows) * depth);
    for (int64_t index = begin; index < end; ++index) {
      const Block block = blocks[index];
      if (!has_rows && !is_thin) copy_windows(job, block, depth, copies.data());
      for (int64_t column = block.first_column; column < block.end_column; column += kChunk) {
        const Product product{
            .rows = has_rows ? job.x + block.first_row * job.pixel_stride : copies.data(),
            .row_count = block.rows,
            .row_stride = has_rows ? job.pixel_stride : depth,
            .panels = job.weight + column * depth,
            .depth = depth,
            .columns = min(kChunk, block.end_column - column),
            .sums = sums.data(),
            .job = &job,
            .first_pixel = block.first_row,
            .first_channel = column};
        if (is_thin) {
          multiply_uncopied(job, block, product, offsets.data(), copies.data());
        } else {
          multiply(product);
        }
      }
      activate_outputs(job, {block.first_row, block.rows, block.first_column,
                             block.end_column - block.first_column});
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
