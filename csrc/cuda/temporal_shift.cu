// temporal_shift on CUDA. jobs/temporal_shift.h defines the channel groups and the phase.
//
// A thread writes one pack of the output if no pack straddles two channel groups or two frames, and
// otherwise one element.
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
  const int frame_offset = job.frame_offset(period(position).remainder);
  const int64_t frame = frames(frame_size(position).quotient).remainder;
  Pack<T, N> values = splat<N>(cast<T>(0.f));
  if (job.in_clip(frame + frame_offset)) {
    values = load_pack<N>(static_cast<const T*>(job.x) + position + frame_offset * job.frame_size);
  }
  store_pack(static_cast<T*>(job.out) + position, values);
}

}  // namespace

template <>
void run(const TemporalShiftJob& job, Context& context) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    constexpr int N = kPack<T>;
    // N is a power of two, so this tests all four at once.
    const bool whole_packs =
        (job.first_end | job.second_end | job.period | job.frame_size) % N == 0;
    const bool moves_packs = whole_packs && is_aligned<N>(static_cast<const T*>(job.x));
    const auto kernel = moves_packs ? shift_kernel<T, N> : shift_kernel<T, 1>;
    const int64_t threads = moves_packs ? job.numel / N : job.numel;
    launch_over(kernel, threads, context, job, Divider(job.period), Divider(job.frame_size),
                Divider(job.frames));
  });
}

}  // namespace tpo::cuda
