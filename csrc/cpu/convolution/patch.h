// The unit of Winograd's method. A *patch* is 4x4 output pixels, and reads 6x6 input pixels.
//
// With a dilation, a patch lies on one lattice of pixels that are `dilation` apart.
#pragma once

#include "cpu/convolution/finish.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int kPatch = 4, kPoints = 6;

// Patches along one axis.
inline int64_t patch_count(const ConvolutionJob::Axis& axis) {
  return ceil_div(axis.out, kPatch * axis.dilation) * axis.dilation;
}

inline int64_t patch_count(const ConvolutionJob& job) {
  return job.images * patch_count(job.down) * patch_count(job.across);
}

struct Patch {
  int64_t image, row, column;  // of its first output pixel
  int rows, columns;           // of its outputs, which are fewer at the map's edge, or even none

  Patch(const ConvolutionJob& job, int64_t index) {
    const int64_t down = patch_count(job.down), across = patch_count(job.across);
    image = index / across / down;
    row = first_output(job.down, index / across % down);
    column = first_output(job.across, index % across);
    rows = output_count(job.down, row);
    columns = output_count(job.across, column);
  }

  // The index of one of its outputs among all the job's pixels.
  int64_t out_pixel(const ConvolutionJob& job, int i, int j) const {
    const int64_t y = row + i * job.down.dilation, x = column + j * job.across.dilation;
    return (image * job.down.out + y) * job.across.out + x;
  }

 private:
  static int64_t first_output(const ConvolutionJob::Axis& axis, int64_t patch) {
    return patch / axis.dilation * kPatch * axis.dilation + patch % axis.dilation;
  }

  static int output_count(const ConvolutionJob::Axis& axis, int64_t first) {
    int count = kPatch;
    while (count > 0 && first + (count - 1) * axis.dilation >= axis.out) --count;
    return count;
  }
};

// Where the channels of a patch's input pixels lie. Those in the padding lie at `zeros`.
struct PatchInputs {
  const float* pixels[kPoints][kPoints];
  int64_t channels;

  PatchInputs(const ConvolutionJob& job, const Patch& patch, const float* zeros)
      : channels(job.in_channels) {
    const auto &down = job.down, &across = job.across;
    int64_t offsets[kPoints];  // in a row, or negative in the padding
    for (int j = 0; j < kPoints; ++j) {
      const int64_t x = across.source(patch.column, j);
      offsets[j] = across.holds(x) ? x * channels : -1;
    }
    for (int i = 0; i < kPoints; ++i) {
      const int64_t y = down.source(patch.row, i);
      if (!down.holds(y)) {
        std::fill_n(pixels[i], kPoints, zeros);
        continue;
      }
      const float* const row = job.image(patch.image) + y * across.in * channels;
      for (int j = 0; j < kPoints; ++j) pixels[i][j] = offsets[j] < 0 ? zeros : row + offsets[j];
    }
  }

  // The first channel of the vector that covers `start`. The last vector may overlap.
  int64_t vector_at(int64_t start) const { return min(start, channels - kWidth); }

  TPO_INLINE Floats load(int i, int j, int64_t channel) const {
    return Floats::loadu(pixels[i][j] + channel);
  }
};

}  // namespace tpo::CPU_CAPABILITY::convolution
