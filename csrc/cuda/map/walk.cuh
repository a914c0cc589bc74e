// How a kernel finds the operands of a Map from a position in its index space.
#pragma once

#include "cuda/common/pack.cuh"
#include "jobs/map.h"

namespace tpo::cuda {

enum class Layout : uint8_t {
  Dense,    // element `position`
  Uniform,  // one value throughout, or none
  Strided,  // anything else, such as a broadcast
};

struct Source : Operand {
  Layout layout;
};

struct Target {
  void* data;
  DType dtype;
};

// A position as its indices along dimensions 0 and 1, and a running number for the others.
struct Cursor {
  int64_t column, row, plane;
};

struct Walk {
  int rank;  // 3 or more
  int64_t numel;
  bool has_strided = false;
  bool has_other_dtype = false;  // than the Map's, leaving out uniform inputs and byte labels
  Divider size[kMaxRank];
  Source in[kMaxInputs];
  Target out[kMaxOutputs];

  Walk(const Map& map, int inputs, int label);

  // These divisions serve a whole pack of every operand.
  __device__ __forceinline__ Cursor locate(int64_t position) const {
    const auto [rows, column] = size[0](position);
    const auto [plane, row] = size[1](rows);
    return {column, row, plane};
  }

  __device__ __forceinline__ void advance(Cursor& at) const {
    if (++at.column < size[0].size) return;
    at.column = 0;
    if (++at.row == size[1].size) at.row = 0, ++at.plane;
  }

  __device__ __forceinline__ int64_t offset(const Source& source, const Cursor& at) const {
    const int64_t in_plane = at.column * source.stride[0] + at.row * source.stride[1];
    if (rank == 3) return in_plane + at.plane * source.stride[2];
    int64_t offset = in_plane, rest = at.plane;
#pragma unroll 1
    for (int d = 2; d < rank; ++d) {
      const auto [quotient, index] = size[d](rest);
      offset += index * source.stride[d];
      rest = quotient;
    }
    return offset;
  }
};

}  // namespace tpo::cuda
