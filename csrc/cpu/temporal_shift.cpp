// temporal_shift on the CPU. jobs/temporal_shift.h defines the channel groups and the phase.
//
// A thread takes a range of flat positions. Usually it copies runs of elements that all come from
// the same frame. Where those runs would be only a few elements long, it reads all three frames
// instead, and picks each element with bit masks. Elements move as integers of the same size.
#include "jobs/temporal_shift.h"
#include "cpu/common/convert.h"
#include "cpu/common/streaming.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// A run ends with its channel group, its frame or the range.
template <class Bits>
void shift_by_runs(const TemporalShiftJob job, int64_t begin, int64_t end) {
  const bool streams = is_worth_streaming(job.numel * sizeof(Bits));
  int64_t phase = begin % job.period;
  int64_t offset_in_frame = begin % job.frame_size;
  int64_t frame = begin / job.frame_size % job.frames;
  for (int64_t i = begin; i < end;) {
    const int64_t left_in_group = job.group_end(phase) - phase;
    const int64_t left_in_frame = job.frame_size - offset_in_frame;
    const int64_t n = min(min(left_in_group, left_in_frame), end - i);
    const int frame_offset = job.frame_offset(phase);
    Bits* to = static_cast<Bits*>(job.out) + i;
    if (job.in_clip(frame + frame_offset)) {
      const Bits* from = static_cast<const Bits*>(job.x) + i + frame_offset * job.frame_size;
      if (streams && n >= kTile) {
        stream_run(to, from, n);
      } else {
        copy_run(to, from, n);
      }
    } else {
      std::memset(to, 0, n * sizeof(Bits));
    }
    i += n;
    phase += n;
    if (phase == job.period) phase = 0;
    offset_in_frame += n;
    if (offset_in_frame == job.frame_size) {
      offset_in_frame = 0;
      if (++frame == job.frames) frame = 0;
    }
  }
}

// The longest period that is masked, and how much is masked in one go.
constexpr int64_t kMaxMaskedPeriodBytes = 256;
constexpr int64_t kMaskedBlockBytes = 2048;

template <class Bits>
TPO_INLINE Bits all_ones_if(bool condition) {
  return -Bits(condition);
}

// For short periods that lie within a frame, as in a channels-last image of few channels.
template <class Bits>
void shift_by_masks(const TemporalShiftJob job, int64_t begin, int64_t end) {
  constexpr int64_t kBlock = kMaskedBlockBytes / sizeof(Bits);
  // The masks are a period longer than a block, so that a block can start at any phase.
  Bits in_first_group[kBlock + kMaxMaskedPeriodBytes];
  Bits in_second_group[kBlock + kMaxMaskedPeriodBytes];
  int64_t mask_phase = 0;
  for (int64_t i = 0; i < min(kBlock, end - begin) + job.period; ++i) {
    in_first_group[i] = all_ones_if<Bits>(job.frame_offset(mask_phase) == job.direction);
    in_second_group[i] = all_ones_if<Bits>(job.frame_offset(mask_phase) == -job.direction);
    if (++mask_phase == job.period) mask_phase = 0;
  }

  for (int64_t i = begin; i < end;) {
    const int64_t left_in_frame = job.frame_size - i % job.frame_size;
    const int64_t n = min(min(kBlock, left_in_frame), end - i);
    const int64_t frame = i / job.frame_size % job.frames;
    const int64_t phase = i % job.period;
    // In place of a frame outside the clip, the current one is read and masked to 0.
    const Bits first_exists = all_ones_if<Bits>(job.in_clip(frame + job.direction));
    const Bits second_exists = all_ones_if<Bits>(job.in_clip(frame - job.direction));
    const Bits* current = static_cast<const Bits*>(job.x) + i;
    const Bits* first = first_exists ? current + job.direction * job.frame_size : current;
    const Bits* second = second_exists ? current - job.direction * job.frame_size : current;
    Bits* __restrict to = static_cast<Bits*>(job.out) + i;
    for (int64_t k = 0; k < n; ++k) {
      const Bits is_first = in_first_group[phase + k];
      const Bits is_second = in_second_group[phase + k];
      to[k] = (first[k] & is_first & first_exists) | (second[k] & is_second & second_exists) |
              (current[k] & ~(is_first | is_second));
    }
    i += n;
  }
}

}  // namespace

template <>
void run(const TemporalShiftJob& job, Context&) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using Bits = at::vec::int_same_size_t<typename decltype(type)::type>;
    const bool use_masks =
        job.period <= kMaxMaskedPeriodBytes / int64_t(sizeof(Bits)) && job.frame_size >= job.period;
    parallel(job.numel, /*cost=*/1, [&](int64_t begin, int64_t end) {
      const auto shift = use_masks ? shift_by_masks<Bits> : shift_by_runs<Bits>;
      shift(job, begin, end);
    });
  });
}

}  // namespace tpo::CPU_CAPABILITY
