// Copies runs of elements that all come from the same frame.
#include "jobs/temporal_shift.h"
#include "cpu/convert.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class T>
void shift_range(const TemporalShiftJob job, int64_t begin, int64_t end) {
  int64_t phase = begin % job.period, in_frame = begin % job.frame_size;
  int64_t frame = begin / job.frame_size % job.frames;
  for (int64_t i = begin; i < end;) {
    const int64_t n =
        lesser(lesser(job.run_end(phase) - phase, job.frame_size - in_frame), end - i);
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

}  // namespace

template <>
void run(const TemporalShiftJob& job, Context&) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using Bits = at::vec::int_same_size_t<typename decltype(type)::type>;
    parallel(job.numel, 1, [&](int64_t begin, int64_t end) { shift_range<Bits>(job, begin, end); });
  });
}

}  // namespace tpo::CPU_CAPABILITY
