#pragma once

#include "core/dtype.h"

namespace tpo {

// The wide side is dense (rows, groups, inner); the narrow side and the index are (rows, inner).
struct Pools {
  DType dtype;
  int64_t rows, groups, inner;

  static constexpr int64_t kMaxByteGroups = 256;
  TPO_INLINE bool byte_index() const { return groups <= kMaxByteGroups; }  // otherwise int64
};

struct MaxoutJob {
  Pools pools;
  const void* x;
  void* out;
  void* index;  // may be null
};

struct MaxoutGradJob {
  Pools pools;
  const void* grad;
  const void* index;
  void* grad_x;
};

}  // namespace tpo
