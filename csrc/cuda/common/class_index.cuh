// Reads a label that holds a class index, in any dtype.
#pragma once

#include "cuda/common/pack.cuh"
#include "math/cross_entropy.h"

namespace tpo::cuda {

// Returns the label's class, math::kIgnored or math::kBadClass. Labels are read as doubles, except
// for the usual int64, because double arithmetic is slow on most cards.
__device__ __forceinline__ int64_t load_class(const void* labels, DType dtype, int64_t offset,
                                              int64_t classes, int64_t ignore_index) {
  if (dtype != DType::I64) {
    return math::class_of(load_scalar<double>(labels, dtype, offset), classes,
                          double(ignore_index));
  }
  return math::class_of(load(static_cast<const int64_t*>(labels) + offset), classes, ignore_index);
}

}  // namespace tpo::cuda
