// Where the moved taps of a deformable convolution lie, and how they weigh the pixels around them.
//
// A *run* is the channels of one deformable group. A *sample* is what one tap reads of one run, at
// one position of the output. It is a weighted sum of four *corners*: the pixels at the top left,
// top right, bottom left and bottom right of the tap. A corner outside the image is 0.
#pragma once

#include "math/primitives.h"
#include "math/window_axis.h"

namespace tpo::math {

constexpr int kCorners = 4;

// Samples are numbered in the order of these fields.
struct SamplePlace {
  int64_t image, row, column, tap_down, tap_across, run;
};

// Finds a sample's place from its number. Each device brings its own way to divide.
template <class Divider>
struct SampleNumbering {
  Divider rows, columns, taps_down, taps_across, runs;

  SampleNumbering(const WindowAxis& down, const WindowAxis& across, int64_t runs)
      : rows(down.out),
        columns(across.out),
        taps_down(down.taps),
        taps_across(across.taps),
        runs(runs) {}

  TPO_EITHER_SIDE
  TPO_INLINE SamplePlace operator()(int64_t sample) const {
    const auto by_run = runs(sample);
    const auto by_tap_across = taps_across(by_run.quotient);
    const auto by_tap_down = taps_down(by_tap_across.quotient);
    const auto by_column = columns(by_tap_down.quotient);
    const auto by_row = rows(by_column.quotient);
    return {by_row.quotient,       by_row.remainder,        by_column.remainder,
            by_tap_down.remainder, by_tap_across.remainder, by_run.remainder};
  }
};

// A tap's place along one axis.
template <class S>
struct MovedTap {
  int64_t pixel;  // at or before it, from -1. It is the image's size if the tap is outside.
  S fraction;     // how far past that pixel it lies. A NaN offset gives NaN.

  static TPO_INLINE MovedTap of(const WindowAxis& axis, int64_t position, int64_t tap, S offset) {
    constexpr S kFar = int64_t{1} << 40;  // it leaves any image, and still fits an index
    const S bounded = at_most(at_least(offset, -kFar), kFar);
    const S whole = std::isnan(bounded) ? S(0) : std::floor(bounded);
    const S fraction = bounded - whole;
    const int64_t pixel = axis.source(position, tap) + int64_t(whole);
    // As in Paddle, a tap at exactly -1 is outside, and so its offset has no gradient.
    const bool is_outside = pixel < -1 || (pixel == -1 && fraction == 0) || pixel >= axis.in;
    return {is_outside ? axis.in : pixel, fraction};
  }

  // `side` is 0 for the pixel before the tap, and 1 for the one after.
  TPO_INLINE S share(int side) const { return side ? fraction : 1 - fraction; }

  // The offset's gradient, from those of the two shares. A NaN offset gets 0, as from torch.clamp.
  TPO_INLINE S grad(S of_before, S of_after) const {
    return std::isnan(fraction) ? S(0) : of_after - of_before;
  }
};

template <class S>
struct SampleGrad {
  S down, across, factor;
};

template <class S>
struct DeformedSample {
  MovedTap<S> down, across;
  S factor;  // from the mask

  TPO_INLINE S weight(int corner) const {
    return down.share(corner / 2) * factor * across.share(corner % 2);
  }

  // `dots` holds each corner's product with the sample's gradient, summed over the run.
  TPO_INLINE SampleGrad<S> grad(const S (&dots)[kCorners]) const {
    const S upper = across.share(0) * dots[0] + across.share(1) * dots[1];
    const S lower = across.share(0) * dots[2] + across.share(1) * dots[3];
    const S left = down.share(0) * dots[0] + down.share(1) * dots[2];
    const S right = down.share(0) * dots[1] + down.share(1) * dots[3];
    return {.down = down.grad(factor * upper, factor * lower),
            .across = across.grad(factor * left, factor * right),
            .factor = down.share(0) * upper + down.share(1) * lower};
  }
};

}  // namespace tpo::math
