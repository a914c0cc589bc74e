#pragma once

#include "core/dtype.h"

namespace tpo {

// Dense (rows, classes) smoothed one-hot rows from dense class indices.
struct SmoothIndicesJob {
  DType dtype, label_dtype;
  int64_t rows, classes;
  double epsilon;
  const void* label;
  const void* prior;  // dense and in the type to compute in, or null
  void* out;
};

}  // namespace tpo
