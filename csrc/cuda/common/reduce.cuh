// Combining values across threads of a block, always in the same order.
#pragma once

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

template <class S, int N>
__device__ __forceinline__ S sum_lanes(Pack<S, N> pack) {
#pragma unroll
  for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < half; ++i) pack.v[i] += pack.v[i + half];
  }
  return pack.v[0];
}

// The threads of a block that differ only in bits [low, high) of their index.
struct Team {
  int low, high;

  TPO_INLINE int size() const { return 1 << (high - low); }
  TPO_INLINE int per_block() const { return kThreads >> (high - low); }

  __device__ __forceinline__ int member() const { return (threadIdx.x >> low) & (size() - 1); }

  // Which of the block's teams this thread is in.
  __device__ __forceinline__ int number() const {
    return (threadIdx.x >> high << low) | (threadIdx.x & ((1 << low) - 1));
  }

  // Every thread of the block must call these two. Each member gets the maximum.
  template <class S>
  __device__ __forceinline__ S max(S value) const {
    return reduce<true>(splat<1>(value), [](S a, S b) { return std::fmax(a, b); }).v[0];
  }

  // Only member 0 gets the sums.
  template <class S, int N>
  __device__ __forceinline__ Pack<S, N> sum(const Pack<S, N>& values) const {
    return reduce<false>(values, [](S a, S b) { return a + b; });
  }

 private:
  template <bool ForAll, class S, int N, class Combine>
  __device__ __forceinline__ Pack<S, N> reduce(Pack<S, N> values, Combine combine) const {
#pragma unroll 1
    for (int lanes = 1 << low; lanes < min(1 << high, kWarp); lanes *= 2) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values.v[i] = combine(values.v[i], __shfl_xor_sync(0xffffffffu, values.v[i], lanes));
      }
    }
    const int first = tpo::max(low, kWarpBits);
    if (high <= first) return values;
    __shared__ S shared[N][kThreads];
#pragma unroll
    for (int i = 0; i < N; ++i) shared[i][threadIdx.x] = values.v[i];
    __syncthreads();
    const int span = (1 << high) - (1 << first), base = threadIdx.x & ~span;
    if (ForAll || base == int(threadIdx.x)) {
#pragma unroll
      for (int i = 0; i < N; ++i) values.v[i] = shared[i][base];
#pragma unroll 1
      for (int other = base + (1 << first); other <= base + span; other += 1 << first) {
#pragma unroll
        for (int i = 0; i < N; ++i) values.v[i] = combine(values.v[i], shared[i][other]);
      }
    }
    __syncthreads();  // the next call writes the same memory
    return values;
  }
};

}  // namespace tpo::cuda
