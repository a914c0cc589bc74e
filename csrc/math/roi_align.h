// Where roi_align's samples lie, and which cells they read.
//
// A box is cut into bins, and a bin's result is the mean of a grid of bilinear samples. Both the
// grid and the interpolation are a product of two axes, so each axis is described alone:
//
//   out[row, column] = sum over y and x of  weight(row, y) * weight(column, x) * map[y, x]
//
// A sample within one cell of the map moves onto its edge, and one further out counts as 0. Only
// the samples near the map are visited, so a box costs no more than the map, however large it is.
#pragma once

#include "math/primitives.h"

namespace tpo::math {

// These limits keep a cell and a bin within 32 bits, and the work for one bin bounded.
constexpr int64_t kMaxSide = 1 << 30;
constexpr int64_t kMaxSamplingRatio = 1024;
// float32 cannot tell apart the samples of a larger bin, of which nearly all miss the map anyway.
constexpr int64_t kMaxBinSize = 1 << 24;

struct RoiSampling {
  int height, width;  // of the map, in cells
  int rows, columns;  // of a box, in bins
  double scale;
  int ratio;  // the samples along a side of a bin, or 0 for one in each cell
  bool aligned;
};

// One axis of one box. Its samples are numbered through all its bins.
template <class S>
struct RoiAxis {
  S start;
  S bin_size;     // in cells; negative for an inverted box
  int grid;       // samples in a bin
  int cells;      // of the map
  int64_t first;  // only the samples in [first, end) can lie on the map
  int64_t end;

  static TPO_INLINE RoiAxis between(S start, S stop, int bins, int cells,
                                    const RoiSampling& sampling) {
    const S extent = sampling.aligned ? stop - start : max(stop - start, S(1));
    RoiAxis axis{start, extent / S(bins), sampling.ratio, cells, 0, 0};
    if (cells == 0) return axis;
    if (sampling.ratio > 0) {
      axis.end = int64_t(bins) * axis.grid;
    } else if (axis.bin_size > 0 && axis.bin_size <= S(kMaxBinSize)) {
      axis.grid = int(std::ceil(axis.bin_size));
      const S spacing = axis.bin_size / S(axis.grid);
      axis.first = axis.as_sample(std::floor((-1 - start) / spacing) - 1, bins);
      axis.end = axis.as_sample(std::ceil((S(cells) - start) / spacing) + 1, bins);
    }
    return axis;
  }

  // Calls tap(cell, weight) for the one or two cells that each sample of a bin reads. A weight is
  // never 0, so a NaN in the map reaches only the bins that depend on it.
  TPO_EITHER_SIDE
  template <class Tap>
  TPO_INLINE void for_each_tap(int bin, const Tap& tap) const {
    const int64_t bin_first = int64_t(bin) * grid;
    const int from = int(min(max(first - bin_first, int64_t(0)), int64_t(grid)));
    const int to = int(min(max(end - bin_first, int64_t(0)), int64_t(grid)));
    for (int i = from; i < to; ++i) {
      // In Paddle's order of operations, so that a sample on the border falls on the same side.
      const S position = start + bin_size * (S(bin) + (S(i) + S(0.5)) / S(grid));
      if (!(position >= -1 && position <= S(cells))) continue;
      const S on_map = max(position, S(0));
      const int cell = min(int(on_map), cells - 1);
      const S fraction = cell < cells - 1 ? on_map - S(cell) : S(0);
      const S share = 1 / S(grid);
      tap(cell, (1 - fraction) * share);
      if (fraction * share > 0) tap(cell + 1, fraction * share);
    }
  }

  // False only if no bin in [from, to) reads a cell from `low` to `high`.
  TPO_INLINE bool may_read(int from, int to, int low, int high) const {
    const S one_edge = start + bin_size * S(from);
    const S other_edge = start + bin_size * S(to);
    return max(one_edge, other_edge) >= S(low - 1) && min(one_edge, other_edge) <= S(high + 1);
  }

  // weight(bin, cell) of the formula above.
  TPO_INLINE S weight(int bin, int cell) const {
    S sum = 0;
    if (!may_read(bin, bin + 1, cell, cell)) return sum;
    for_each_tap(bin, [&](int tapped, S weight) { sum += tapped == cell ? weight : S(0); });
    return sum;
  }

  // A whole number of any size, clamped to the numbers of the samples.
  TPO_INLINE int64_t as_sample(S number, int bins) const {
    const S bounded = min(max(number, S(0)), S(bins * kMaxBinSize));
    return min(int64_t(bounded), int64_t(bins) * grid);
  }
};

template <class S>
struct Roi {
  RoiAxis<S> down;
  RoiAxis<S> across;
  bool is_finite;  // if not, the box has no samples, and its result is NaN

  // `box` is x1, y1, x2, y2.
  static TPO_INLINE Roi of(const S* box, const RoiSampling& sampling) {
    S corners[4];
    bool is_finite = true;
    for (int i = 0; i < 4; ++i) {
      corners[i] = box[i] * S(sampling.scale) - S(sampling.aligned ? 0.5 : 0);
      is_finite = is_finite && absolute(corners[i]) < S(INFINITY);
    }
    if (!is_finite) return {};
    return {RoiAxis<S>::between(corners[1], corners[3], sampling.rows, sampling.height, sampling),
            RoiAxis<S>::between(corners[0], corners[2], sampling.columns, sampling.width, sampling),
            true};
  }

  // What the sum of each bin starts from.
  TPO_INLINE S initial_sum() const { return is_finite ? S(0) : S(NAN); }
};

}  // namespace tpo::math
