// The jobs of maxout, which takes the maximum of every `groups` consecutive channels.
#pragma once

#include "core/dtype.h"

namespace tpo {

// The input is contiguous as (rows, groups, inner), and the output and the index as (rows, inner).
// A pool is the `groups` inputs that give one output. They are its members, and lie `inner` apart.
// The index holds the number of the member that won each pool.
struct Pools {
  DType dtype;
  int64_t rows, groups, inner;

  // The index is uint8 for pools of up to this size, and int64 for larger ones.
  static constexpr int64_t kMaxByteGroups = 256;
  TPO_INLINE bool has_byte_index() const { return groups <= kMaxByteGroups; }
};

struct MaxoutJob {
  Pools pools;
  const void* x;
  void* out;
  void* index;  // null if no gradient is needed
};

struct MaxoutGradJob {
  Pools pools;
  const void* grad;  // laid out like the output
  const void* index;
  void* grad_x;
};

}  // namespace tpo
