// Loads a pack that need not start on a 128-bit boundary. Two arrays that are read side by side,
// such as a row of 50,257 logits and their prior, are seldom aligned alike.
//
// start() loads the aligned 16-byte chunks that cover the pack, and finish() shifts the pack to the
// front in registers. They are separate so that a thread can have several loads in flight.
#pragma once

#include "cuda/common/pack.cuh"

namespace tpo::cuda {

// For packs of up to MaxWords 32-bit words.
template <int MaxWords>
class UnalignedLoad {
  static constexpr int kChunkWords = 4;

 public:
  // `may_overread` says that the 16 bytes on either side of the pack may be read. Otherwise an
  // unaligned pack is loaded element by element.
  template <int N, class T>
  __device__ __forceinline__ void start(const T* from, bool may_overread) {
    constexpr int kChunks = Packed<T, N>::kWords / kChunkWords;
    shift_bytes_ = reinterpret_cast<uintptr_t>(from) % sizeof(uint4);
    if (shift_bytes_ > 0 && !may_overread) {
      Packed<T, N> packed;
      packed.load_each([&](int i) { return from + i; });
#pragma unroll
      for (int i = 0; i < kChunkWords * kChunks; ++i) words_[i] = packed.words.v[i];
      shift_bytes_ = 0;
      return;
    }
    const auto* chunks =
        reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(from) - shift_bytes_);
#pragma unroll
    for (int c = 0; c <= kChunks; ++c) {
      if (c == kChunks && shift_bytes_ == 0) continue;  // an aligned pack needs no extra chunk
      const uint4 chunk = load(chunks + c);
      words_[kChunkWords * c] = chunk.x;
      words_[kChunkWords * c + 1] = chunk.y;
      words_[kChunkWords * c + 2] = chunk.z;
      words_[kChunkWords * c + 3] = chunk.w;
    }
  }

  template <int N, class T>
  __device__ __forceinline__ Pack<Acc<T>, N> finish() {
    constexpr int kWords = Packed<T, N>::kWords;
    // Shifting by 8, 4 and then 2 bytes keeps the indices constant, and so the words in registers.
    if (shift_bytes_ > 0) {
#pragma unroll
      for (int i = 0; i < kWords + 2; ++i) words_[i] = shift_bytes_ & 8 ? words_[i + 2] : words_[i];
#pragma unroll
      for (int i = 0; i < kWords + 1; ++i) words_[i] = shift_bytes_ & 4 ? words_[i + 1] : words_[i];
      if constexpr (sizeof(T) == 2) {
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          // The funnel shift takes its count modulo 32 bits, which leaves 0 or 16.
          words_[i] = __funnelshift_r(words_[i], words_[i + 1], shift_bytes_ * 8);
        }
      }
    }
    Packed<T, N> packed;
#pragma unroll
    for (int i = 0; i < kWords; ++i) packed.words.v[i] = words_[i];
    return packed.values();
  }

 private:
  uint32_t words_[MaxWords + kChunkWords];
  int shift_bytes_;  // from the first chunk to the pack
};

}  // namespace tpo::cuda
