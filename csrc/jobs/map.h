// The jobs of the map loop, which applies a formula (see math/formula.h) at every position of an
// index space, as torch's TensorIterator does.
//
// A Map describes that index space and where each operand lies in it. An input with a stride of 0
// is broadcast, and an output with a stride of 0 is summed. So one Map can describe a pointwise
// operator, a reduced loss or the gradient of a broadcast.
#pragma once

#include "core/dtype.h"

namespace tpo {

constexpr int kMaxRank = 25;  // after merging dimensions; the limit of torch's CUDA loops
constexpr int kMaxInputs = 4;
constexpr int kMaxOutputs = 2;
constexpr int kNoOutput = -1;

struct Operand {
  void* data;  // a null input reads as 1, and a null output is not written
  DType dtype;
  int64_t stride[kMaxRank];  // in elements, and 0 where the operand is expanded
};

// Dimension 0 is the innermost, and a "row" is a run of positions along it. Outputs are dense in
// that order, except for the summed one.
struct Map {
  int rank;
  int64_t size[kMaxRank];
  int64_t numel;
  DType dtype;  // of the main operands; decides the type to compute in
  Operand in[kMaxInputs];
  Operand out[kMaxOutputs];
  // The output that is added up over the dimensions where its stride is 0, or kNoOutput.
  int summed_output;
  double scale;  // applied to the finished sums
};

// For a Map whose outputs are all stored.
template <class Formula>
struct MapJob {
  Formula formula;
  const Map& map;
};

// For a Map with a summed output.
template <class Formula>
struct SumJob {
  Formula formula;
  const Map& map;
};

}  // namespace tpo
