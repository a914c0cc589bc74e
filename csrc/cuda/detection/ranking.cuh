// Selecting and sorting a list of picks in global memory. Every thread of a block must call these.
#pragma once

#include "cuda/common/pack.cuh"
#include "math/nms.h"

namespace tpo::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

// A key that falls as math::ByScore does, in words of 32 bits from the most significant.
template <class S>
struct PickKey {
  static constexpr int kWords = sizeof(S) / 4 + 2;

  static __device__ __forceinline__ uint32_t word(const Pick<S>& pick, int which) {
    if (which >= kWords - 2) return ~uint32_t(which == kWords - 2 ? pick.label : pick.order);
    using Bits = std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(S) - 1);
    const Bits bits = same_bits<Bits>(pick.score + S(0));  // which turns -0 into 0
    const Bits rising = bits & kSign ? ~bits : bits | kSign;
    return sizeof(S) == 8 && which == 0 ? uint64_t(rising) >> 32 : rising;
  }

  uint32_t prefix[kWords] = {}, known[kWords] = {};

  // Positive, 0 or negative, as the pick's known digits are above, at or below the prefix.
  __device__ __forceinline__ int compare(const Pick<S>& pick) const {
    int sign = 0;
#pragma unroll
    for (int w = kWords - 1; w >= 0; --w) {
      const uint32_t digits = word(pick, w) & known[w];
      if (digits != prefix[w]) sign = digits > prefix[w] ? 1 : -1;
    }
    return sign;
  }

  __device__ __forceinline__ void append(int which, int shift, uint32_t digit) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      if (w == which) prefix[w] |= digit << shift, known[w] |= 255u << shift;
    }
  }
};

// Moves the picks that pass to the front, in any order, and returns how many they are.
template <class S, class Passes>
__device__ __forceinline__ int compact(Pick<S>* list, int count, const Passes& passes) {
  __shared__ int moved;
  __syncthreads();
  if (threadIdx.x == 0) moved = 0;
  for (int64_t first = 0; first < count; first += kThreads) {
    const int64_t i = first + threadIdx.x;
    const Pick<S> pick = load(list + min<int64_t>(i, count - 1));
    __syncthreads();
    if (i < count && passes(pick)) store(list + atomicAdd(&moved, 1), pick);
  }
  __syncthreads();
  return moved;
}

// Leaves the best `wanted` at the front, by a radix select on one byte of the key at a time.
template <class S>
__device__ __forceinline__ int keep_best(Pick<S>* list, int count, int64_t wanted) {
  static_assert(kThreads == 256, "a thread for each value of a byte");
  if (count <= wanted) return count;
  __shared__ int histogram[kThreads], chosen, chosen_room;
  PickKey<S> key;
  int room = wanted;
#pragma unroll 1
  for (int byte = 0; byte < 4 * key.kWords && room > 0; ++byte) {
    const int which = byte >> 2, shift = 24 - 8 * (byte & 3);
    histogram[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < count; i += kThreads) {
      const Pick<S> pick = load(list + i);
      if (key.compare(pick) == 0) atomicAdd(&histogram[key.word(pick, which) >> shift & 255], 1);
    }
    __syncthreads();
    // The highest digit whose picks do not all fit. Keys differ, so the room runs out in the end.
    if (threadIdx.x == 0) {
      int digit = 255;
      for (; histogram[digit] <= room; --digit) room -= histogram[digit];
      chosen = digit, chosen_room = room;
    }
    __syncthreads();
    key.append(which, shift, chosen);
    room = chosen_room;
  }
  return compact(list, count, [&](const Pick<S>& pick) { return key.compare(pick) > 0; });
}

// A bitonic network in which every comparison points the same way, so it needs no padding.
template <class S, class Before>
__device__ __forceinline__ void sort(Pick<S>* list, int count, const Before& before) {
#pragma unroll 1
  for (int64_t run = 1; run < count; run *= 2) {
#pragma unroll 1
    for (int64_t gap = run; gap > 0; gap >>= 1) {
      __syncthreads();
      for (int64_t pair = threadIdx.x;; pair += kThreads) {
        const int64_t i = 2 * pair - (pair & (gap - 1)), j = i ^ (gap == run ? 2 * run - 1 : gap);
        if (i >= count) break;
        if (j >= count) continue;
        const Pick<S> a = load(list + i), b = load(list + j);
        if (before(b, a)) store(list + i, b), store(list + j, a);
      }
    }
  }
  __syncthreads();
}

}  // namespace tpo::cuda
