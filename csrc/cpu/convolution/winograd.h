// A 3x3 convolution by Winograd's method, F(4x4, 3x3), which needs a quarter of the products.
//
// A *patch* is 4x4 output pixels, and reads 6x6 input pixels. In one dimension, the convolution is
// a product of two polynomials. Both are evaluated at six points, multiplied there, and
// interpolated. So each of the 36 pairs of points has one product of matrices, in which a row is a
// patch. The points are 0, +-5/8, +-3/2 and infinity, which round several times better than whole
// numbers.
//
// A dilated convolution is the same on each lattice of pixels that lie `dilation` apart.
#pragma once

#include "cpu/convolution/product.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int kPatch = 4, kPoints = 6;
// fused_layers.py transforms the weights with the same two.
constexpr float kNear = 0.625f, kFar = 1.5f;

// Patches along one axis.
inline int64_t patch_count(const ConvolutionJob::Axis& axis) {
  return ceil_div(axis.out, kPatch * axis.dilation) * axis.dilation;
}

inline int64_t patch_count(const ConvolutionJob& job) {
  return job.images * patch_count(job.down) * patch_count(job.across);
}

// On a small map, patches are partly empty, and reading four times the weights takes too long.
inline bool winograd_pays(const ConvolutionJob& job) {
  if (!job.winograd || job.in_channels < kWidth) return false;
  const int64_t patches = patch_count(job.down) * patch_count(job.across);
  return patches >= 12 && 2 * patches * kPoints * kPoints <= 9 * job.down.out * job.across.out;
}

// Its image, and its first output pixel.
struct Patch {
  int64_t image, row, column;

  Patch(const ConvolutionJob& job, int64_t index) {
    const auto first_pixel = [](const ConvolutionJob::Axis& axis, int64_t patch) {
      return patch / axis.dilation * kPatch * axis.dilation + patch % axis.dilation;
    };
    const int64_t rows = patch_count(job.down), columns = patch_count(job.across);
    image = index / columns / rows;
    row = first_pixel(job.down, index / columns % rows);
    column = first_pixel(job.across, index % columns);
  }
};

// From six inputs, each given by read(i), to their values at the six points.
template <class Read, class Write>
TPO_INLINE void to_points(const Read& read, const Write& write) {
  const Floats near_square(-kNear * kNear), far_square(-kFar * kFar);
  const Floats x0 = read(0), x1 = read(1), x2 = read(2), x3 = read(3), x4 = read(4), x5 = read(5);
  const Floats near_even = fmadd(x2, far_square, x4), near_odd = fmadd(x1, far_square, x3);
  const Floats far_even = fmadd(x2, near_square, x4), far_odd = fmadd(x1, near_square, x3);
  write(0, fmadd(fmadd(x0, far_square, x2), near_square, near_even));
  write(1, fmadd(near_odd, Floats(kNear), near_even));
  write(2, fmadd(near_odd, Floats(-kNear), near_even));
  write(3, fmadd(far_odd, Floats(kFar), far_even));
  write(4, fmadd(far_odd, Floats(-kFar), far_even));
  write(5, fmadd(near_odd, near_square, fmadd(x3, far_square, x5)));
}

// From the products at the six points to four outputs.
template <class Read, class Write>
TPO_INLINE void from_points(const Read& read, const Write& write) {
  const Floats near_even = read(1) + read(2), near_odd = (read(1) - read(2)) * Floats(kNear);
  const Floats far_even = read(3) + read(4), far_odd = (read(3) - read(4)) * Floats(kFar);
  const Floats near_square(kNear * kNear), far_square(kFar * kFar);
  write(0, read(0) + near_even + far_even);
  write(1, near_odd + far_odd);
  write(2, fmadd(near_even, near_square, far_even * far_square));
  write(3, fmadd(near_odd, near_square, fmadd(far_odd, far_square, read(5))));
}

// Writes a row of channels for each pair of points, `plane` apart.
TPO_LONG_FORMULA void transform_input(const ConvolutionJob& job, const Patch& patch,
                                      const float* zeros, float* to, int64_t plane) {
  const int64_t channels = job.in_channels;
  const float* pixels[kPoints][kPoints];
  for (int i = 0; i < kPoints; ++i) {
    const int64_t y = job.down.source(patch.row, i);
    for (int j = 0; j < kPoints; ++j) {
      const int64_t x = job.across.source(patch.column, j);
      const bool is_inside = job.down.holds(y) && job.across.holds(x);
      pixels[i][j] =
          is_inside ? job.image(patch.image) + (y * job.across.in + x) * channels : zeros;
    }
  }
  for (int64_t start = 0; start < channels; start += kWidth) {
    const int64_t channel = min(start, channels - kWidth);  // the last vector may overlap
    Floats half_done[kPoints][kPoints];
    for (int i = 0; i < kPoints; ++i) {
      to_points([&](int j) { return Floats::loadu(pixels[i][j] + channel); },
                [&](int j, Floats value) { half_done[j][i] = value; });
    }
    for (int j = 0; j < kPoints; ++j) {
      to_points(
          [&](int i) { return half_done[j][i]; },
          [&](int i, Floats value) { value.store(to + (i * kPoints + j) * plane + channel); });
    }
  }
}

// Writes (kPatch, kPatch, kChunk) sums.
TPO_LONG_FORMULA void transform_output(const float* products, int64_t plane, int64_t columns,
                                       float* to) {
  for (int64_t column = 0; column < columns; column += kWidth) {
    Floats half_done[kPatch][kPoints];
    for (int i = 0; i < kPoints; ++i) {
      from_points(
          [&](int j) { return Floats::loadu(products + (i * kPoints + j) * plane + column); },
          [&](int j, Floats value) { half_done[j][i] = value; });
    }
    for (int j = 0; j < kPatch; ++j) {
      from_points(
          [&](int i) { return half_done[j][i]; },
          [&](int i, Floats value) { value.store(to + (i * kPatch + j) * kChunk + column); });
    }
  }
}

inline void finish_patch(const ConvolutionJob& job, const Patch& patch, const float* sums,
                         int64_t first_channel, int64_t channels) {
  const auto &down = job.down, &across = job.across;
  if (patch.column >= across.out) return;
  const int64_t pixels = min<int64_t>(kPatch, ceil_div(across.out - patch.column, across.dilation));
  for (int64_t i = 0, row = patch.row; i < kPatch && row < down.out; ++i, row += down.dilation) {
    finish(job, {.data = sums + i * kPatch * kChunk,
                 .stride = kChunk,
                 .pixels = pixels,
                 .channels = channels,
                 .first_pixel = (patch.image * down.out + row) * across.out + patch.column,
                 .first_channel = first_channel,
                 .pixel_step = across.dilation});
  }
}

inline void run_winograd(const ConvolutionJob& job) {
  constexpr int64_t kPlanes = ConvolutionJob::kWinogradPoints;
  const int64_t depth = job.in_channels;
  const int64_t weights_plane = round_up(job.out_channels, kPanel) * depth;
  // A small block stays in the second-level cache. A large one reads the weights less often.
  const int64_t most_patches = kTileRows * (weights_plane <= 64 * 64 ? 3 : 8);
  const Blocks blocks(job, patch_count(job), most_patches);
  // The extra cache line keeps the planes out of each other's sets.
  const int64_t inputs_plane = round_up(most_patches * depth, 32) + 16;
  const int64_t products_plane = most_patches * kChunk + 16;

  parallel(blocks.count(), blocks.cost(kPlanes * depth), [&](int64_t begin, int64_t end) {
    const HeapArray<float> inputs(kPlanes * inputs_plane), products(kPlanes * products_plane);
    const HeapArray<float> sums(kPatch * kPatch * kChunk);
    const std::vector<float> zeros(depth);
    for (int64_t index = begin; index < end; ++index) {
      const Block block = blocks[index];
      for (int64_t i = 0; i < block.rows; ++i) {
        const Patch patch(job, block.first_row + i);
        transform_input(job, patch, zeros.data(), inputs.data() + i * depth, inputs_plane);
      }
      for (int64_t column = block.first_column; column < block.end_column; column += kChunk) {
        const int64_t columns = min(kChunk, block.end_column - column);
        for (int64_t plane = 0; plane < kPlanes; ++plane) {
          multiply({.rows = inputs.data() + plane * inputs_plane,
                    .row_count = block.rows,
                    .row_stride = depth,
                    .panels = job.winograd + plane * weights_plane + column * depth,
                    .depth = depth,
                    .columns = columns,
                    .sums = products.data() + plane * products_plane});
        }
        for (int64_t i = 0; i < block.rows; ++i) {
          transform_output(products.data() + i * kChunk, products_plane, columns, sums.data());
          finish_patch(job, Patch(job, block.first_row + i), sums.data(), column, columns);
        }
      }
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
