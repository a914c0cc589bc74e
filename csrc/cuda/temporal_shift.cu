#include "cuda/common/pack.cuh"
#include "jobs/temporal_shift.h"

namespace tpo::cuda {
namespace {

// A thread moves N elements, which must all come from the same frame.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    shift_kernel(const TemporalShiftJob job, const Divider period, const Divider frame_size,
                 const Divider frames) {
  const int64_t position = global_thread() * N;
  if (position >= job.numel) return;
  const int step = job.step(period(position).remainder);
  Pack<T, N> values = splat<N>(cast<T>(0.f));
  if (job.in_clip(frames(frame_size(position).quotient).remainder + step)) {
    values = load_pack<N>(static_cast<const T*>(job.x) + position + step * job.frame_size);
  }
  store_pack(static_cast<T*>(job.out) + position, values);
}

}  // namespace

template <>
void run(const TemporalShiftJob& job, Context& context) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    constexpr int N = kPack<T>;
    const bool packs = (job.first_end | job.second_end | job.period | job.frame_size) % N == 0 &&
                       is_aligned<N>(static_cast<const T*>(job.x));
    launch_over(packs ? shift_kernel<T, N> : shift_kernel<T, 1>, job.numel / (packs ? N : 1),
                context, job, Divider(job.period), Divider(job.frame_size), Divider(job.frames));
  });
}

}  // namespace tpo::cuda
