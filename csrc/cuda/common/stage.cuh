// Copies between global memory and a block's tile in shared memory. Rows that are too short to
// give each thread a pack of its own still move in whole sectors this way.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

// Run r starts at r * stride in global memory, and at r << pitch_bits in the tile. With several
// runs, that pitch is at most a pack for each thread of the block.
struct Runs {
  int count, length;
  int64_t stride;
  int pitch_bits;

  static __device__ __forceinline__ Runs one(int length) { return {1, length, 0, 30}; }

  template <class T>
  __device__ __forceinline__ bool in_packs(const T* memory) const {
    return is_aligned<kPack<T>>(memory) && (length | stride) % kPack<T> == 0;
  }

  __device__ __forceinline__ int end() const { return ((count - 1) << pitch_bits) + length; }
  __device__ __forceinline__ int column(int i) const { return i & ((1 << pitch_bits) - 1); }
  __device__ __forceinline__ bool has(int i) const { return i < end() && column(i) < length; }
  __device__ __forceinline__ int64_t offset(int i) const {
    return (i >> pitch_bits) * stride + column(i);
  }

  // Calls move(place in the tile, address) for each of this thread's packs.
  template <class T, class Move>
  __device__ __forceinline__ void for_each_pack(T* memory, const Move& move) const {
    constexpr int kStep = kThreads * kPack<T>;
    const int first = threadIdx.x * kPack<T>;
    if (!has(first)) return;
    const int64_t step = offset(kStep);
    memory += offset(first);
#pragma unroll 2
    for (int i = first; i < end(); i += kStep, memory += step) move(i, memory);
  }
};

// Every thread of the block calls this, and then finish_loading().
template <class T>
__device__ __forceinline__ void start_loading(T* tile, const T* from, const Runs& runs) {
  if (runs.in_packs(from)) {
    runs.for_each_pack(from,
                       [&](int i, const T* at) { __pipeline_memcpy_async(tile + i, at, 16); });
  } else {
    constexpr int kInFlight = 8;
#pragma unroll 1
    for (int i = threadIdx.x; i < runs.end(); i += kInFlight * kThreads) {
      T values[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (runs.has(i + k * kThreads)) values[k] = load(from + runs.offset(i + k * kThreads));
      }
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) {
        if (runs.has(i + k * kThreads)) tile[i + k * kThreads] = values[k];
      }
    }
  }
  __pipeline_commit();
}

__device__ __forceinline__ void finish_loading() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

// Every thread of the block calls this. It waits for their writes to the tile.
template <class T>
__device__ __forceinline__ void store_tile(T* to, const T* tile, const Runs& runs) {
  __syncthreads();
  if (runs.in_packs(to)) {
    runs.for_each_pack(to, [&](int i, T* at) {
      store(reinterpret_cast<uint4*>(at), *reinterpret_cast<const uint4*>(tile + i));
    });
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < runs.end(); i += kThreads) {
      if (runs.has(i)) store(to + runs.offset(i), tile[i]);
    }
  }
}

}  // namespace tpo::cuda
