// Copies between global memory and a block's tile, which is an array in shared memory.
//
// If each thread read its own short row from global memory, the warp's accesses would not coalesce.
// So the whole block copies many rows to the tile, in whole sectors, and threads read them there.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

// The memory that a tile mirrors: `count` runs of `length` contiguous elements. Run r starts at
// r * stride in global memory, and at r << pitch_bits in the tile. With several runs, that pitch is
// at most a pack for each thread of the block.
struct Runs {
  int count;
  int length;
  int64_t stride;
  int pitch_bits;

  static __device__ __forceinline__ Runs one(int length) {
    constexpr int kLongerThanAnyTile = 30;
    return {.count = 1, .length = length, .stride = 0, .pitch_bits = kLongerThanAnyTile};
  }

  // Whether every run is made of whole, aligned packs.
  template <class T>
  __device__ __forceinline__ bool in_packs(const T* memory) const {
    return is_aligned<kPack<T>>(memory) && (length | stride) % kPack<T> == 0;
  }

  // One past the last index of the tile that is in use.
  __device__ __forceinline__ int end() const { return ((count - 1) << pitch_bits) + length; }

  // For index i of the tile: its place in its run, whether it holds an element and not padding, and
  // its offset in global memory.
  __device__ __forceinline__ int column(int i) const { return i & ((1 << pitch_bits) - 1); }
  __device__ __forceinline__ bool has(int i) const { return i < end() && column(i) < length; }
  __device__ __forceinline__ int64_t offset(int i) const {
    return (i >> pitch_bits) * stride + column(i);
  }

  // Calls move(index in the tile, global address) for each of this thread's packs.
  template <class T, class Move>
  __device__ __forceinline__ void for_each_pack(T* memory, const Move& move) const {
    constexpr int kStep = kThreads * kPack<T>;
    const int first = threadIdx.x * kPack<T>;
    if (!has(first)) return;
    const int64_t memory_step = offset(kStep);
    memory += offset(first);
#pragma unroll 2
    for (int i = first; i < end(); i += kStep) {
      move(i, memory);
      memory += memory_step;
    }
  }
};

// Every thread of the block calls this, and then finish_loading().
template <class T>
__device__ __forceinline__ void start_loading(T* tile, const T* from, const Runs& runs) {
  if (runs.in_packs(from)) {
    runs.for_each_pack(from, [&](int i, const T* address) {
      __pipeline_memcpy_async(tile + i, address, kPackBytes);
    });
  } else {
    // Element by element. A thread starts several loads before it waits for the first.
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

// Waits until the whole tile has arrived.
__device__ __forceinline__ void finish_loading() {
  __pipeline_wait_prior(0);
  __syncthreads();
}

// Every thread of the block calls this. It waits for their writes to the tile.
template <class T>
__device__ __forceinline__ void store_tile(T* to, const T* tile, const Runs& runs) {
  __syncthreads();
  if (runs.in_packs(to)) {
    runs.for_each_pack(to, [&](int i, T* address) {
      store(reinterpret_cast<uint4*>(address), *reinterpret_cast<const uint4*>(tile + i));
    });
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < runs.end(); i += kThreads) {
      if (runs.has(i)) store(to + runs.offset(i), tile[i]);
    }
  }
}

}  // namespace tpo::cuda
