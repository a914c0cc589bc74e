// The samples of a deformable convolution, which math/deformed_taps.h defines, and their gradients.
//
// All tensors are dense, and have one dtype, which is float32 or float64:
//   x        (images, height, width, runs, channels in a run)
//   offset   (images, runs, taps, 2, rows, columns)
//   mask     (images, runs, taps, rows, columns), or null
//   samples  (images, rows, columns, taps, runs, channels in a run)
//
// Any number of samples may read one pixel, and adding to its gradient atomically would not be
// repeatable. So the samples are sorted by their *cell*, the square between their corners, and each
// pixel gathers from the four cells around it.
#pragma once

#include "math/deformed_taps.h"

namespace tpo {

struct DeformedTaps {
  DType dtype;
  int64_t images, runs, run_channels;
  math::WindowAxis down, across;
  const void *x, *offset, *mask;

  TPO_INLINE int64_t positions() const { return down.out * across.out; }
  TPO_INLINE int64_t taps() const { return down.taps * across.taps; }
  TPO_INLINE int64_t samples() const { return images * positions() * taps() * runs; }
  TPO_INLINE int64_t cells() const { return cell_at(images, 0, -1, -1); }

  // The cell whose top left corner is this pixel. Both coordinates start at -1.
  TPO_INLINE int64_t cell_at(int64_t image, int64_t run, int64_t row, int64_t column) const {
    return ((image * runs + run) * (down.in + 1) + row + 1) * (across.in + 1) + column + 1;
  }

  // Calls f(Type<S>{}).
  template <class F>
  void visit_type(const F& f) const {
    dtype == DType::F64 ? f(Type<double>{}) : f(Type<float>{});
  }
};

// One sample, and where its operands lie.
template <class S>
struct LocatedSample : math::DeformedSample<S> {
  int64_t in_offset;  // of its y. Its x lies one map further.
  int64_t in_mask;
  int64_t cell;                      // or the number of cells, if all corners are outside
  const S* corners[math::kCorners];  // null outside the image

  TPO_INLINE LocatedSample(const DeformedTaps& taps, const math::SamplePlace& place) {
    const int64_t tap = place.tap_down * taps.across.taps + place.tap_across;
    const int64_t map = (place.image * taps.runs + place.run) * taps.taps() + tap;
    const int64_t position = place.row * taps.across.out + place.column;
    in_mask = map * taps.positions() + position;
    in_offset = 2 * map * taps.positions() + position;

    using Tap = math::MovedTap<S>;
    const S* const offset = static_cast<const S*>(taps.offset) + in_offset;
    this->down = Tap::of(taps.down, place.row, place.tap_down, offset[0]);
    this->across = Tap::of(taps.across, place.column, place.tap_across, offset[taps.positions()]);
    this->factor = taps.mask ? static_cast<const S*>(taps.mask)[in_mask] : S(1);

    const int64_t height = taps.down.in, width = taps.across.in;
    const int64_t top = this->down.pixel, left = this->across.pixel;
    cell = top < height && left < width ? taps.cell_at(place.image, place.run, top, left)
                                        : taps.cells();
    for (int corner = 0; corner < math::kCorners; ++corner) {
      const int64_t row = top + corner / 2, column = left + corner % 2;
      const int64_t pixel = (place.image * height + row) * width + column;
      const int64_t start = (pixel * taps.runs + place.run) * taps.run_channels;
      const bool is_inside = taps.down.holds(row) && taps.across.holds(column);
      corners[corner] = is_inside ? static_cast<const S*>(taps.x) + start : nullptr;
    }
  }
};

struct DeformedSamplesJob {
  DeformedTaps taps;
  void* samples;
};

// The gradients of the offset and the mask. It also notes what the next job needs of each sample.
struct DeformedOffsetGradJob {
  DeformedTaps taps;
  const void* grad;  // of the samples
  void *grad_offset, *grad_mask;
  int64_t* cells;
  void* weights;  // (samples, corners)

  template <class S>
  TPO_INLINE void write(int64_t number, const LocatedSample<S>& sample,
                        const S (&dots)[math::kCorners]) const {
    const math::SampleGrad<S> result = sample.grad(dots);
    S* const offset = static_cast<S*>(grad_offset) + sample.in_offset;
    offset[0] = result.down, offset[taps.positions()] = result.across;
    if (grad_mask) static_cast<S*>(grad_mask)[sample.in_mask] = result.factor;
    cells[number] = sample.cell;
    for (int corner = 0; corner < math::kCorners; ++corner) {
      static_cast<S*>(weights)[number * math::kCorners + corner] = sample.weight(corner);
    }
  }
};

// The gradient of x.
struct DeformedInputGradJob {
  DeformedTaps taps;
  const void *grad, *weights;
  const int64_t* sorted;       // the samples' numbers, by their cells
  const int64_t* cell_starts;  // within `sorted`, and then the last cell's end
  void* grad_x;

  // Calls add(weight, the sample's gradient) for each sample that reads this run of a pixel.
  TPO_EITHER_SIDE
  template <class S, class Add>
  TPO_INLINE void for_each_reader(int64_t image, int64_t row, int64_t column, int64_t run,
                                  const Add& add) const {
    for (int corner = 0; corner < math::kCorners; ++corner) {
      const int64_t cell = taps.cell_at(image, run, row - corner / 2, column - corner % 2);
      for (int64_t i = cell_starts[cell], end = cell_starts[cell + 1]; i < end; ++i) {
        const int64_t sample = sorted[i];
        add(static_cast<const S*>(weights)[sample * math::kCorners + corner],
            static_cast<const S*>(grad) + sample * taps.run_channels);
      }
    }
  }
};

}  // namespace tpo
