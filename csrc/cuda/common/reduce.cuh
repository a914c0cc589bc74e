// Sums and maxima across the threads of a block. Values are always combined in the same order, so
// results repeat from run to run.
#pragma once

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

// The sum of the elements of one thread's pack.
template <class S, int N>
__device__ __forceinline__ S sum_lanes(Pack<S, N> pack) {
#pragma unroll
  for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < half; ++i) pack.v[i] += pack.v[i + half];
  }
  return pack.v[0];
}

// A team is the threads of a block that work on one item, such as a row. They are the threads whose
// indices differ only in bits [low, high). For example, with 256 threads:
//
//   Team{0, 5}   8 teams, each a warp of neighbouring threads
//   Team{5, 8}   32 teams of 8 threads that lie 32 apart, so neighbours are in different teams
struct Team {
  int low;
  int high;

  TPO_INLINE int size() const { return 1 << (high - low); }
  TPO_INLINE int per_block() const { return kThreads >> (high - low); }

  // This thread's index within its team.
  __device__ __forceinline__ int member() const { return (threadIdx.x >> low) & (size() - 1); }

  // Which of the block's teams this thread is in.
  __device__ __forceinline__ int number() const {
    return ((threadIdx.x >> high) << low) | (threadIdx.x & ((1 << low) - 1));
  }

  // Every thread of the block must call these. Each member gets the maximum.
  template <class S>
  __device__ __forceinline__ S max(S value) const {
    return reduce</*ForAllMembers=*/true>(splat<1>(value), [](S a, S b) { return std::fmax(a, b); })
        .v[0];
  }

  // Only member 0 gets the sums.
  template <class S, int N>
  __device__ __forceinline__ Pack<S, N> sum(const Pack<S, N>& values) const {
    return reduce</*ForAllMembers=*/false>(values, [](S a, S b) { return a + b; });
  }

  template <class S, int N>
  __device__ __forceinline__ Pack<S, N> sum_for_all(const Pack<S, N>& values) const {
    return reduce</*ForAllMembers=*/true>(values, [](S a, S b) { return a + b; });
  }

 private:
  // Members in one warp combine by shuffles, and then the warps through shared memory.
  template <bool ForAllMembers, class S, int N, class Combine>
  __device__ __forceinline__ Pack<S, N> reduce(Pack<S, N> values, Combine combine) const {
#pragma unroll 1
    for (int distance = 1 << low; distance < min(1 << high, kWarp); distance *= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values.v[i] = combine(values.v[i], __shfl_xor_sync(0xffffffffu, values.v[i], distance));
      }
    }
    const int first_warp_bit = tpo::max(low, kWarpBits);
    if (high <= first_warp_bit) return values;

    __shared__ S shared[N][kThreads];
#pragma unroll
    for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = values.v[i];
    __syncthreads();
    // The index bits that tell this team's warps apart, and this thread's peer in the first warp.
    const int warp_mask = (1 << high) - (1 << first_warp_bit);
    const int base = threadIdx.x & ~warp_mask;
    const int warp_stride = 1 << first_warp_bit;
    if (ForAllMembers || base == int(threadIdx.x)) {
#pragma unroll
      for (int i = 0; i < N; ++i) values.v[i] = shared[i][base];
#pragma unroll 1
      for (int other = base + warp_stride; other <= base + warp_mask; other += warp_stride) {
#pragma unroll
        for (int i = 0; i < N; ++i) values.v[i] = combine(values.v[i], shared[i][other]);
      }
    }
    __syncthreads();  // the next call writes the same memory
    return values;
  }
};

}  // namespace tpo::cuda
