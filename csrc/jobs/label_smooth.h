// label_smooth from class indices: writes a dense (rows, classes) matrix of smoothed one-hot rows.
// Labels that are already one-hot or soft go through the map loop instead.
#pragma once

#include "core/dtype.h"

namespace tpo {

struct SmoothIndicesJob {
  DType dtype;  // of `out`
  DType label_dtype;
  int64_t rows;
  int64_t classes;
  double epsilon;
  const void* label;  // dense, with one class index for each row
  const void* prior;  // dense and in the type to compute in, or null
  void* out;
};

}  // namespace tpo
