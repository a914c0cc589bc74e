// Loads a pack that need not start on a 128-bit boundary. Two arrays that are read side by side,
// such as a row of 50,257 logits and their prior, are seldom aligned alike.
#pragma once

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

// Up to MaxWords, with the rest of the aligned chunks that cover them.
template <int MaxWords>
class Shifted {
 public:
  // With `has_neighbours`, the 16 bytes on either side may be read.
  template <int N, class T>
  __device__ __forceinline__ void start(const T* from, bool has_neighbours) {
    constexpr int kChunks = Packed<T, N>::kWords / 4;
    bytes_ = reinterpret_cast<uintptr_t>(from) % 16;
    if (bytes_ > 0 && !has_neighbours) {
      Packed<T, N> packed;
      packed.load_each([&](int i) { return from + i; });
#pragma unroll
      for (int i = 0; i < 4 * kChunks; ++i) words_[i] = packed.words.v[i];
      bytes_ = 0;
      return;
    }
    const auto* chunks =
        reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(from) - bytes_);
#pragma unroll
    for (int c = 0; c <= kChunks; ++c) {
      if (c == kChunks && bytes_ == 0) continue;
      const uint4 chunk = load(chunks + c);
      words_[4 * c] = chunk.x, words_[4 * c + 1] = chunk.y;
      words_[4 * c + 2] = chunk.z, words_[4 * c + 3] = chunk.w;
    }
  }

  template <int N, class T>
  __device__ __forceinline__ Pack<Acc<T>, N> finish() {
    constexpr int kWords = Packed<T, N>::kWords;
    if (bytes_ > 0) {
#pragma unroll
      for (int i = 0; i < kWords + 2; ++i) words_[i] = bytes_ & 8 ? words_[i + 2] : words_[i];
#pragma unroll
      for (int i = 0; i < kWords + 1; ++i) words_[i] = bytes_ & 4 ? words_[i + 1] : words_[i];
      if constexpr (sizeof(T) == 2) {
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          words_[i] = __funnelshift_r(words_[i], words_[i + 1], bytes_ * 8);
        }
      }
    }
    Packed<T, N> packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) packed.words.v[i] = words_[i];
    return packed.values();
  }

 private:
  uint32_t words_[MaxWords + 4];
  int bytes_;
};

}  // namespace tpo::cuda
