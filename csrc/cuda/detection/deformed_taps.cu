// The samples of a deformable convolution, and their gradients.
//
// A team of at most a warp takes one sample, and its members take turns at the run's packs. For the
// gradient of x, a thread takes one pack of one pixel. N is 1 where a run is not whole packs.
#include "cuda/common/reduce.cuh"
#include "jobs/deformed_taps.h"

namespace tpo::cuda {
namespace {

using math::kCorners;
using Numbering = math::SampleNumbering<Divider>;

template <int N, class S>
__device__ __forceinline__ void load_corners(const LocatedSample<S>& sample, int64_t channel,
                                             Pack<S, N> (&corners)[kCorners]) {
#pragma unroll
  for (int corner = 0; corner < kCorners; ++corner) {
    const S* const from = sample.corners[corner];
    corners[corner] = from ? load_pack<N>(from + channel) : splat<N>(S(0));
  }
}

__device__ __forceinline__ int64_t sample_of(const Team& team) {
  return int64_t(blockIdx.x) * team.per_block() + team.number();
}

template <class S, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    deformed_samples_kernel(const DeformedSamplesJob job, const Numbering place_of,
                            const Team team) {
  const int64_t number = sample_of(team), channels = job.taps.run_channels;
  if (number >= job.taps.samples()) return;
  const LocatedSample<S> sample(job.taps, place_of(number));
  S* const out = static_cast<S*>(job.samples) + number * channels;
#pragma unroll 1
  for (int64_t channel = team.member() * N; channel < channels; channel += team.size() * N) {
    Pack<S, N> corners[kCorners], sum = splat<N>(S(0));
    load_corners(sample, channel, corners);
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
      add_weighted(sum, sample.weight(corner), corners[corner]);
    }
    store_pack(out + channel, sum);
  }
}

template <class S, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    deformed_offset_grad_kernel(const DeformedOffsetGradJob job, const Numbering place_of,
                                const Team team) {
  // A spare team repeats the last sample, since every thread must take part in the sum.
  const int64_t number = min(sample_of(team), job.taps.samples() - 1);
  const int64_t channels = job.taps.run_channels;
  const LocatedSample<S> sample(job.taps, place_of(number));
  Pack<S, kCorners> dots = splat<kCorners>(S(0));
#pragma unroll 1
  for (int64_t channel = team.member() * N; channel < channels; channel += team.size() * N) {
    const auto grad = load_pack<N>(static_cast<const S*>(job.grad) + number * channels + channel);
    Pack<S, N> corners[kCorners];
    load_corners(sample, channel, corners);
#pragma unroll
    for (int corner = 0; corner < kCorners; ++corner) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        dots.v[corner] = math::multiply_add(grad.v[i], corners[corner].v[i], dots.v[corner]);
      }
    }
  }
  dots = team.sum(dots);
  if (team.member() == 0 && number == sample_of(team)) job.write(number, sample, dots.v);
}

struct PixelNumbering {
  Divider rows, columns, runs, packs;
};

template <class S, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<S>)
    deformed_input_grad_kernel(const DeformedInputGradJob job, const PixelNumbering divide) {
  const auto by_pack = divide.packs(global_thread());
  const auto by_run = divide.runs(by_pack.quotient);
  const auto by_column = divide.columns(by_run.quotient);
  const auto [image, row] = divide.rows(by_column.quotient);
  if (image >= job.taps.images) return;
  Pack<S, N> sum = splat<N>(S(0));
  job.for_each_reader<S>(image, row, by_column.remainder, by_run.remainder,
                         [&](S weight, const S* grad) {
                           add_weighted(sum, weight, load_pack<N>(grad + by_pack.remainder * N));
                         });
  store_pack(static_cast<S*>(job.grad_x) + global_thread() * N, sum);
}

// Calls f(Type<Pack<S, N>>{}). `samples` is those or their gradient. Results are always aligned.
template <class F>
void visit_pack(const DeformedTaps& taps, const void* samples, const F& f) {
  taps.visit_type([&]<class S>(Type<S>) {
    constexpr int N = kPack<S>;
    const bool is_in_packs = taps.run_channels % N == 0 &&
                             is_aligned<N>(static_cast<const S*>(taps.x)) &&
                             is_aligned<N>(static_cast<const S*>(samples));
    is_in_packs ? f(Type<Pack<S, N>>{}) : f(Type<Pack<S, 1>>{});
  });
}

template <class Job>
void launch_teams(void (*kernel)(Job, Numbering, Team), const Job& job, int pack,
                  const Context& context) {
  // With a few packs for each member, locating the sample is a small part of its work.
  constexpr int kPacksEach = 4, kBitsForWholeLines = 3;
  const int64_t packs = job.taps.run_channels / pack;
  const int least_bits = min(bits_for(packs), kBitsForWholeLines);
  const Team team{0, min(max(bits_for(ceil_div(packs, kPacksEach)), least_bits), kWarpBits)};
  launch(kernel, ceil_div(job.taps.samples(), team.per_block()), context, job,
         Numbering(job.taps.down, job.taps.across, job.taps.runs), team);
}

}  // namespace

template <>
void run(const DeformedSamplesJob& job, Context& context) {
  visit_pack(job.taps, job.samples, [&]<class S, int N>(Type<Pack<S, N>>) {
    launch_teams(deformed_samples_kernel<S, N>, job, N, context);
  });
}

template <>
void run(const DeformedOffsetGradJob& job, Context& context) {
  visit_pack(job.taps, job.grad, [&]<class S, int N>(Type<Pack<S, N>>) {
    launch_teams(deformed_offset_grad_kernel<S, N>, job, N, context);
  });
}

template <>
void run(const DeformedInputGradJob& job, Context& context) {
  const DeformedTaps& taps = job.taps;
  visit_pack(taps, job.grad, [&]<class S, int N>(Type<Pack<S, N>>) {
    const int64_t height = taps.down.in, width = taps.across.in;
    const int64_t packs = taps.run_channels / N;
    const PixelNumbering divide{Divider(height), Divider(width), Divider(taps.runs),
                                Divider(packs)};
    launch_over(deformed_input_grad_kernel<S, N>, taps.images * height * width * taps.runs * packs,
                context, job, divide);
  });
}

}  // namespace tpo::cuda
