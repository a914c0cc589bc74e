#pragma once

#include "core/dtype.h"

namespace tpo {

constexpr int kMaxRank = 25;  // after merging dimensions; the limit of torch's CUDA loops
constexpr int kMaxInputs = 4;
constexpr int kMaxOutputs = 2;

struct Operand {
  void* data;  // a null input reads as 1, and a null output is not written
  DType dtype;
  int64_t stride[kMaxRank];  // in elements, and 0 where the operand is expanded
};

// Operands over one index space. Dimension 0 is the innermost. Outputs are dense in that order,
// except for out[summed], which is added up over the dimensions where its stride is 0.
struct Map {
  int rank;
  int64_t size[kMaxRank];
  int64_t numel;
  DType dtype;  // of the main operands; decides the type to compute in
  Operand in[kMaxInputs];
  Operand out[kMaxOutputs];
  int summed;    // or -1
  double scale;  // applied to the finished sums
};

template <class Formula>
struct MapJob {
  Formula formula;
  const Map& map;
};

template <class Formula>
struct SumJob {
  Formula formula;
  const Map& map;
};

}  // namespace tpo
