// A 3x3 convolution by Winograd's method, F(4x4, 3x3), which needs a quarter of the products.
//
// It works on the patches of patch.h. In one dimension, the convolution is a product of two
// polynomials. Both are evaluated at six points, multiplied there, and interpolated. So each of the
// 36 pairs of points has one product of matrices, in which a row is a patch. The points are 0,
// +-5/8, +-3/2 and infinity, which round several times better than whole numbers.
//
// An input outside an output's window cancels only up to rounding, and a NaN never does. So
// outliers.h finds the outputs that a far larger neighbour spoils, and those are summed again
// directly. At worst that is all of them, and the job takes as long as both methods together.
#pragma once

#include "cpu/common/lane_bits.h"
#include "cpu/convolution/dense.h"
#include "cpu/convolution/outliers.h"

namespace tpo::CPU_CAPABILITY::convolution {

// fused_layers.py transforms the weights with the same two.
constexpr float kNear = 0.625f, kFar = 1.5f;

// For an array of vectors. On x86 without AVX2, an array of Floats would be zeroed first.
using StoredFloats = float[kWidth];

// On a small map, patches are partly empty, and reading four times the weights takes too long.
inline bool winograd_pays(const ConvolutionJob& job) {
  if (!job.winograd || job.in_channels < kWidth) return false;
  const int64_t patches = patch_count(job.down) * patch_count(job.across);
  return patches >= 12 && 2 * patches * kPoints * kPoints <= 9 * job.down.out * job.across.out;
}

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

// Writes a row of channels for each pair of points, `plane` apart. Returns the largest magnitude
// of the inputs, which is cheapest to find while they are in registers.
__attribute__((noinline)) inline float transform_input(const PatchInputs& inputs, float* to,
                                                       int64_t plane) {
  const int64_t to_next_patch = kPatch * inputs.channels * sizeof(float);
  Magnitude magnitude;
  for (int64_t start = 0; start < inputs.channels; start += kWidth) {
    const int64_t channel = inputs.vector_at(start);
    alignas(Floats) StoredFloats half_done[kPoints][kPoints];
    for (int i = 0; i < kPoints; ++i) {
      const auto read = [&](int j) TPO_LAMBDA {
        const Floats values = inputs.load(i, j, channel);
        magnitude.include(values);
        // The processor does not foresee the hops among six rows.
        if (j >= kPoints - kPatch)
          prefetch(inputs.pixels[i][j] + channel, to_next_patch, kCacheLine);
        return values;
      };
      to_points(read, [&](int j, Floats value) { value.store(half_done[j][i]); });
    }
    for (int j = 0; j < kPoints; ++j) {
      to_points(
          [&](int i) { return Floats::loadu(half_done[j][i]); },
          [&](int i, Floats value) { value.store(to + (i * kPoints + j) * plane + channel); });
    }
  }
  return magnitude.largest();
}

// Writes (kPatch, kPatch, kChunk) sums.
TPO_LONG_FORMULA void transform_output(const float* products, int64_t plane, int64_t columns,
                                       float* to) {
  for (int64_t column = 0; column < columns; column += kWidth) {
    alignas(Floats) StoredFloats half_done[kPatch][kPoints];
    for (int i = 0; i < kPoints; ++i) {
      from_points(
          [&](int j) { return Floats::loadu(products + (i * kPoints + j) * plane + column); },
          [&](int j, Floats value) { value.store(half_done[j][i]); });
    }
    for (int j = 0; j < kPatch; ++j) {
      from_points(
          [&](int i) { return Floats::loadu(half_done[j][i]); },
          [&](int i, Floats value) { value.store(to + (i * kPatch + j) * kChunk + column); });
    }
  }
}

// Sets the sums of some outputs of a patch to 0.
inline void clear_sums(uint32_t outputs, int64_t columns, float* sums) {
  for (int64_t column = 0; column < columns; column += kWidth) {
    for_each_bit(outputs, [&](int output) { Floats(0).store(sums + output * kChunk + column); });
  }
}

inline void finish_patch(const ConvolutionJob& job, const Patch& patch, const float* sums,
                         int64_t first_channel, int64_t channels) {
  if (patch.columns == 0) return;
  for (int i = 0; i < patch.rows; ++i) {
    finish_sums<kPatch>(
        job, sums + i * kPatch * kChunk, kChunk,
        {patch.out_pixel(job, i, 0), patch.columns, first_channel, channels, job.across.dilation});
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
    const HeapArray<Patch> patches(most_patches);
    const HeapArray<Spoiled> spoiled(most_patches);
    for (int64_t index = begin; index < end; ++index) {
      const Block block = blocks[index];
      std::vector<int64_t> direct_pixels;
      for (int64_t i = 0; i < block.rows; ++i) {
        const Patch patch(job, block.first_row + i);
        patches.data()[i] = patch;
        const PatchInputs pixels(job, patch, zeros.data());
        const float largest = transform_input(pixels, inputs.data() + i * depth, inputs_plane);
        spoiled.data()[i] = find_spoiled(patch, pixels, largest);
        for_each_bit(spoiled.data()[i].direct, [&](int output) {
          direct_pixels.push_back(patch.out_pixel(job, output / kPatch, output % kPatch));
        });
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
                    .sums = products.data() + plane * products_plane,
                    .to_next_panels = weights_plane});
        }
        for (int64_t i = 0; i < block.rows; ++i) {
          transform_output(products.data() + i * kChunk, products_plane, columns, sums.data());
          clear_sums(spoiled.data()[i].zero, columns, sums.data());
          finish_patch(job, patches.data()[i], sums.data(), column, columns);
        }
      }
      convolve_pixels(job, direct_pixels, block.first_column, block.end_column);
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::convolution
