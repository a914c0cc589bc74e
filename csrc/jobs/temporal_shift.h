// temporal_shift: dimension 0 holds clips of consecutive frames, and the channels form three
// groups. The first group is copied from the neighbouring frame on one side, the second from the
// one on the other side, and the rest stay. What would come from outside the clip is 0.
//
// The tensor is dense in any order of dimensions, so a kernel works on flat positions:
//   frame = position / frame_size % frames
//   phase = position % period, which tells the channel group
#pragma once

#include "core/dtype.h"

namespace tpo {

struct TemporalShiftJob {
  DType dtype;
  int64_t numel;
  int64_t frames;      // in a clip
  int64_t frame_size;  // the stride of dimension 0
  int64_t first_end;   // the phase at which the first group of channels ends
  int64_t second_end;  // the same for the second group
  int64_t period;      // the number of channels times their stride
  int direction;       // the first group reads the previous frame (-1) or the next (1)
  const void* x;
  void* out;

  // The frame that an element is read from, relative to its own.
  TPO_INLINE int frame_offset(int64_t phase) const {
    if (phase < first_end) return direction;
    if (phase < second_end) return -direction;
    return 0;
  }

  // The phase at which an element's group of channels ends.
  TPO_INLINE int64_t group_end(int64_t phase) const {
    if (phase < first_end) return first_end;
    if (phase < second_end) return second_end;
    return period;
  }

  TPO_INLINE bool in_clip(int64_t frame) const { return frame >= 0 && frame < frames; }
};

}  // namespace tpo
