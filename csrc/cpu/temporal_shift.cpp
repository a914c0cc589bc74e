// Copies runs of elements that all come from the same frame, or where runs are short, masks.
#include "jobs/temporal_shift.h"
#include "cpu/common/convert.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class T>
void shift_range(const TemporalShiftJob job, int64_t begin, int64_t end) {
  int64_t phase = begin % job.period, in_frame = begin % job.frame_size;
  int64_t frame = begin / job.frame_size % job.frames;
  for (int64_t i = begin; i < end;) {
    const int64_t n = min(min(job.run_end(phase) - phase, job.frame_size - in_frame), end - i);
    const int step = job.step(phase);
    T* to = static_cast<T*>(job.out) + i;
    if (job.in_clip(frame + step)) {
      copy_run(to, static_cast<const T*>(job.x) + i + step * job.frame_size, n);
    } else {
      std::memset(to, 0, n * sizeof(T));
    }
    i += n;
    if ((phase += n) == job.period) phase = 0;
    if ((in_frame += n) == job.frame_size) {
      in_frame = 0;
      if (++frame == job.frames) frame = 0;
    }
  }
}

constexpr int64_t kMaxMaskedBytes = 256;

// For whole periods within a frame, as in a channels-last image of few channels.
template <class Bits>
void shift_masked(const TemporalShiftJob job, int64_t begin, int64_t end) {
  constexpr int64_t kRun = 2048 / sizeof(Bits);
  Bits is_first[kRun + kMaxMaskedBytes], is_second[kRun + kMaxMaskedBytes];
  for (int64_t i = 0, phase = 0; i < min(kRun, end - begin) + job.period; ++i) {
    is_first[i] = -Bits(job.step(phase) == job.direction);
    is_second[i] = -Bits(job.step(phase) == -job.direction);
    if (++phase == job.period) phase = 0;
  }
  for (int64_t i = begin, n; i < end; i += n) {
    n = min(min(kRun, job.frame_size - i % job.frame_size), end - i);
    const int64_t frame = i / job.frame_size % job.frames, phase = i % job.period;
    const Bits has_first = -Bits(job.in_clip(frame + job.direction));
    const Bits has_second = -Bits(job.in_clip(frame - job.direction));
    const Bits* own = static_cast<const Bits*>(job.x) + i;
    const Bits* first = has_first ? own + job.direction * job.frame_size : own;
    const Bits* second = has_second ? own - job.direction * job.frame_size : own;
    Bits* __restrict to = static_cast<Bits*>(job.out) + i;
    for (int64_t k = 0; k < n; ++k) {
      const Bits a = is_first[phase + k], b = is_second[phase + k];
      to[k] = (first[k] & a & has_first) | (second[k] & b & has_second) | (own[k] & ~(a | b));
    }
  }
}

}  // namespace

template <>
void run(const TemporalShiftJob& job, Context&) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using Bits = at::vec::int_same_size_t<typename decltype(type)::type>;
    const bool masks =
        job.period <= kMaxMaskedBytes / int64_t(sizeof(Bits)) && job.frame_size >= job.period;
    parallel(job.numel, 1, [&](int64_t begin, int64_t end) {
      (masks ? shift_masked<Bits> : shift_range<Bits>)(job, begin, end);
    });
  });
}

}  // namespace tpo::CPU_CAPABILITY
