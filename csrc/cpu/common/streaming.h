// Streaming stores, which write whole cache lines straight to memory. An ordinary store first reads
// its line, which is a third of the traffic of a copy. parallel() fences them when a body returns.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

inline bool is_worth_streaming(int64_t bytes) {
#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
  return exceeds_caches(bytes);
#else
  return false;
#endif
}

template <class T>
TPO_INLINE bool is_aligned_to(int64_t bytes, const T* address) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// For these two, the address must be aligned to a vector.
template <class T>
TPO_INLINE void stream_vector(void* to, const Vec<T>& vector) {
#if defined(CPU_CAPABILITY_AVX512)
  _mm512_stream_si512(static_cast<__m512i*>(to), __builtin_bit_cast(__m512i, vector));
#elif defined(CPU_CAPABILITY_AVX2)
  _mm256_stream_si256(static_cast<__m256i*>(to), __builtin_bit_cast(__m256i, vector));
#else
  vector.store(to);
#endif
}

template <class T>
TPO_INLINE void stream_step(T* to, const Step<Acc<T>>& step) {
  if constexpr (std::is_same_v<T, Acc<T>>) {
    stream_vector(to, step.lo);
    stream_vector(to + kLanes<T>, step.hi);
  } else {
    stream_vector(to, at::vec::convert_from_float<T>(step.lo, step.hi));
  }
}

// Copies n contiguous elements, and streams the cache lines that it fills.
template <class T>
void stream_run(T* to, const T* from, int64_t n) {
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  const int64_t head = min<int64_t>(-reinterpret_cast<uintptr_t>(to) / sizeof(T) % kLine, n);
  const int64_t tail_start = head + (n - head) / kLine * kLine;
  std::copy_n(from, head, to);
  for (int64_t i = head; i < tail_start; i += Vec<T>::size())
    stream_vector(to + i, Vec<T>::loadu(from + i));
  std::copy(from + tail_start, from + n, to + tail_start);
}

}  // namespace tpo::CPU_CAPABILITY
