// Working memory for one thread. It is on the heap, because a thread's stack may be only 128 KB.
#pragma once

#include <new>

#include "cpu/common/prefetch.h"

namespace tpo::CPU_CAPABILITY {

// Uninitialised, and aligned to a cache line.
template <class T>
class HeapArray {
 public:
  explicit HeapArray(int64_t count)
      : data_(static_cast<T*>(operator new(count * sizeof(T), kAlignment))) {}
  HeapArray(const HeapArray&) = delete;
  ~HeapArray() { operator delete(data_, kAlignment); }

  T* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  T* const data_;
};

}  // namespace tpo::CPU_CAPABILITY
