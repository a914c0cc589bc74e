// Asks the processor to load memory into a cache before a loop reads it.
#pragma once

#include "core/dtype.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kCacheLine = 64;

// Whether a tensor is too large to stay in a cache from one operator to the next.
constexpr bool exceeds_caches(int64_t bytes) {
  return bytes >= 32 << 20;
}

// The values are the localities that __builtin_prefetch takes.
enum class Cache { kSecondLevel = 2, kFirstLevel = 3 };

// Requests `bytes` bytes, starting `offset` bytes after `base`. They may lie past the end of the
// tensor: a prefetch never faults, and the address is added up as an integer.
template <Cache Into = Cache::kFirstLevel>
TPO_INLINE void prefetch(const void* base, int64_t offset, int64_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset;
  for (int64_t byte = 0; byte < bytes; byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + byte), 0, static_cast<int>(Into));
  }
}

}  // namespace tpo::CPU_CAPABILITY
