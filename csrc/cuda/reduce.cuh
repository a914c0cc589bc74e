// Combining a value across threads of a block, always in the same order.
#pragma once

#include "cuda/launch.cuh"

namespace tpo::cuda {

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

  // Every thread of the block must call this, and each gets its team's result.
  template <class S, class Combine>
  __device__ __forceinline__ S reduce(S value, Combine combine) const {
    constexpr int kWarpBits = 5;
    for (int bit = low; bit < lesser(high, kWarpBits); ++bit) {
      value = combine(value, __shfl_xor_sync(0xffffffffu, value, 1 << bit));
    }
    const int first = greater(low, kWarpBits);
    if (high <= first) return value;
    __shared__ S shared[kThreads];
    shared[threadIdx.x] = value;
    __syncthreads();
    const int warps = 1 << (high - first), base = threadIdx.x & ~((warps - 1) << first);
    value = shared[base];
    for (int i = 1; i < warps; ++i) value = combine(value, shared[base + (i << first)]);
    __syncthreads();  // the next call writes the same memory
    return value;
  }

  template <class S>
  __device__ __forceinline__ S sum(S value) const {
    return reduce(value, [](S a, S b) { return a + b; });
  }
};

}  // namespace tpo::cuda
