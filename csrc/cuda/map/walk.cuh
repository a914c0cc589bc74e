// A Walk is a Map in the form that kernels take: sizes are Dividers, and each input is classed by
// its layout. A position is a flat index into the Map's index space, with dimension 0 the fastest.
#pragma once

#include "cuda/common/pack.cuh"
#include "jobs/map.h"

namespace tpo::cuda {

enum class Layout : uint8_t {
  Dense,    // an element's offset is its position
  Uniform,  // one value throughout, or an absent input
  Strided,  // anything else, such as a broadcast
};

// An input.
struct Source : Operand {
  Layout layout;
};

// An output, which is always dense.
struct Target {
  void* data;  // null if it is absent or summed
  DType dtype;
};

// A position as its indices along dimensions 0 and 1, and a running number for the others.
struct Cursor {
  int64_t column;
  int64_t row;
  int64_t plane;
};

struct Walk {
  int rank;  // padded to 3 or more, so that a Cursor's dimensions exist
  int64_t numel;
  bool has_strided_input = false;
  // Whether an operand's dtype is not the Map's. Uniform inputs and byte labels do not count.
  bool has_other_dtype = false;
  Divider size[kMaxRank];
  Source in[kMaxInputs];
  Target out[kMaxOutputs];

  Walk(const Map& map, int inputs, int label_input);

  // These two divisions serve a whole pack of every operand.
  __device__ __forceinline__ Cursor locate(int64_t position) const {
    const auto [rows, column] = size[0](position);
    const auto [plane, row] = size[1](rows);
    return {column, row, plane};
  }

  // Moves to the next position.
  __device__ __forceinline__ void advance(Cursor& cursor) const {
    if (++cursor.column < size[0].size) return;
    cursor.column = 0;
    if (++cursor.row == size[1].size) {
      cursor.row = 0;
      ++cursor.plane;
    }
  }

  __device__ __forceinline__ int64_t offset(const Source& source, const Cursor& cursor) const {
    const int64_t in_plane = cursor.column * source.stride[0] + cursor.row * source.stride[1];
    if (rank == 3) return in_plane + cursor.plane * source.stride[2];
    int64_t offset = in_plane;
    int64_t rest = cursor.plane;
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
