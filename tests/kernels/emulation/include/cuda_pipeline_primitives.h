#pragma once

#include <cuda_runtime.h>

// Until the thread waits, the destination holds NaNs.
inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  assert(bytes == sizeof(uint4));
  TPO_NOTE_ACCESS(from, bytes);
  *static_cast<uint4*>(to) = {~0u, ~0u, ~0u, ~0u};
  emulation::start_copy(static_cast<uint4*>(to), *static_cast<const uint4*>(from));
}

inline void __pipeline_commit() {}

inline void __pipeline_wait_prior(size_t groups) {
  assert(groups == 0);
  emulation::finish_copies();
}
