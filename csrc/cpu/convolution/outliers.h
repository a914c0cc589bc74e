// Finds the outputs of a patch that Winograd's method would spoil.
//
// The method mixes all the inputs of a patch, so each output's rounding error follows the largest
// of them, even if that lies outside the output's window or meets a weight of 0. A patch is sound
// if several of its pixels, and one in each window, come near that largest magnitude.
//
// The verdict depends on the patch's inputs alone, and so not on the number of threads.
#pragma once

#include "cpu/convolution/magnitude.h"
#include "cpu/convolution/patch.h"

namespace tpo::CPU_CAPABILITY::convolution {

// How far a window may lie below its patch's largest magnitude. It then loses up to four bits. A
// trained text detector reaches a ratio of 7, and a direct sum takes four times the products.
constexpr float kMostRatio = 16;
// The transforms magnify their inputs. Up to here, that overflows only with weights above 1e10.
constexpr float kMostMagnitude = 0x1p64f;

// Sets of a patch's outputs. That of row i and column j has the bit i * kPatch + j.
struct Spoiled {
  uint32_t zero = 0;    // its window holds only zeros, so its sums are known
  uint32_t direct = 0;  // it must be summed from its own window
};

// Those that lie on the map.
inline uint32_t all_outputs(const Patch& patch) {
  const uint32_t row = (1u << patch.columns) - 1;
  uint32_t outputs = 0;
  for (int i = 0; i < patch.rows; ++i) outputs |= row << (i * kPatch);
  return outputs;
}

// Whether a pixel has a channel of at least this magnitude. The first vector usually has one.
TPO_INLINE bool reaches(const PatchInputs& inputs, int i, int j, float least) {
  for (int64_t start = 0; start < inputs.channels; start += kWidth) {
    Magnitude channels;
    channels.include(inputs.load(i, j, inputs.vector_at(start)));
    if (channels.largest() >= least) return true;
  }
  return false;
}

// Every window holds one of four central pixels, so those alone settle nearly every patch.
TPO_INLINE bool centre_reaches(const Patch& patch, const PatchInputs& inputs, float least) {
  // A patch with fewer outputs has its centre nearer to its start. It may have none at all.
  const int bottom = max(1, min(3, patch.rows)), top = bottom - 1;
  const int right = max(1, min(3, patch.columns)), left = right - 1;
  return reaches(inputs, top, left, least) && reaches(inputs, top, right, least) &&
         reaches(inputs, bottom, left, least) && reaches(inputs, bottom, right, least);
}

TPO_INLINE Magnitude joined(Magnitude first, const Magnitude& second, const Magnitude& third) {
  first.include(second);
  first.include(third);
  return first;
}

// For a patch whose centre has not settled it. A large pixel has at least the magnitude `least`.
inline Spoiled examine_windows(const Patch& patch, const PatchInputs& inputs, float least) {
  int large_pixels = 0;
  Magnitude across[kPoints][kPatch];  // of three pixels side by side
  for (int i = 0; i < kPoints; ++i) {
    Magnitude pixels[kPoints];
    for (int64_t start = 0; start < inputs.channels; start += kWidth) {
      const int64_t channel = inputs.vector_at(start);
      for (int j = 0; j < kPoints; ++j) pixels[j].include(inputs.load(i, j, channel));
    }
    for (const Magnitude& pixel : pixels) large_pixels += pixel.largest() >= least;
    for (int j = 0; j < kPatch; ++j) across[i][j] = joined(pixels[j], pixels[j + 1], pixels[j + 2]);
  }
  uint32_t zero = 0, small = 0;
  for (int output = 0; output < kPatch * kPatch; ++output) {
    const int i = output / kPatch, j = output % kPatch;
    const float window = joined(across[i][j], across[i + 1][j], across[i + 2][j]).largest();
    zero |= uint32_t{window == 0} << output;
    small |= uint32_t{window < least} << output;
  }
  const uint32_t unknown = all_outputs(patch) & ~zero;
  const bool has_outlier = large_pixels == 1 || (small & unknown) != 0;
  return {.zero = zero, .direct = has_outlier ? unknown : 0};
}

// `largest` is the largest magnitude of the patch's inputs.
TPO_INLINE Spoiled find_spoiled(const Patch& patch, const PatchInputs& inputs, float largest) {
  if (std::isnan(largest) || largest > kMostMagnitude) return {.direct = all_outputs(patch)};
  const float least = largest / kMostRatio;
  if (centre_reaches(patch, inputs, least)) return {};
  return examine_windows(patch, inputs, least);
}

}  // namespace tpo::CPU_CAPABILITY::convolution
