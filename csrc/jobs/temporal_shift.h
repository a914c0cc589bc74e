#pragma once

#include "core/dtype.h"

namespace tpo {

// A dense tensor in any order of dimensions. All sizes count elements.
struct TemporalShiftJob {
  DType dtype;
  int64_t numel;
  int64_t frames, frame_size;             // a position's frame is position / frame_size % frames
  int64_t first_end, second_end, period;  // its channels follow from its phase, position % period
  int direction;                          // the frame that the first channels read: -1 or 1
  const void* x;
  void* out;

  TPO_INLINE int step(int64_t phase) const {
    return phase < first_end ? direction : phase < second_end ? -direction : 0;
  }
  TPO_INLINE int64_t run_end(int64_t phase) const {
    return phase < first_end ? first_end : phase < second_end ? second_end : period;
  }
  TPO_INLINE bool in_clip(int64_t frame) const { return frame >= 0 && frame < frames; }
};

}  // namespace tpo
