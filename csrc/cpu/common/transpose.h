// Transposes short rows, so that a kernel can give each SIMD lane a row of its own.
//
// `dense` is a (rows, columns) matrix. `lines` is its transpose: line c holds column c of every
// row, and starts at c * pitch. Both must be padded buffers, because rows and columns are each
// rounded up to whole vectors.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

// The most columns that columns_to_rows() takes.
constexpr int64_t kMaxShortRow = 64;

template <class S>
TPO_INLINE void transpose_square(S* to, int64_t to_stride, const S* from, int64_t from_stride) {
  at::vec::transpose_mxn<S, kLanes<S>, kLanes<S>>(from, from_stride, to, to_stride);
}

template <class S>
__attribute__((noinline, flatten)) void rows_to_columns(S* __restrict lines, int64_t pitch,
                                                        const S* __restrict dense, int64_t rows,
                                                        int64_t columns) {
  for (int64_t r = 0; r < rows; r += kLanes<S>) {
    for (int64_t c = 0; c < columns; c += kLanes<S>) {
      transpose_square(lines + c * pitch + r, pitch, dense + r * columns + c, columns);
    }
  }
}

template <class S>
__attribute__((noinline, flatten)) void columns_to_rows(S* __restrict dense,
                                                        const S* __restrict lines, int64_t pitch,
                                                        int64_t rows, int64_t columns) {
  alignas(kCacheLine) S padded[kLanes<S>][kMaxShortRow];
  for (int64_t r = 0; r < rows; r += kLanes<S>) {
    for (int64_t c = 0; c < columns; c += kLanes<S>) {
      transpose_square(&padded[0][c], kMaxShortRow, lines + c * pitch + r, pitch);
    }
    // A row's last vector spills into the next row, which is written afterwards and so repairs it.
    for (int64_t i = 0; i < kLanes<S>; ++i) {
      for (int64_t c = 0; c < columns; c += kLanes<S>) {
        Vec<S>::loadu(&padded[i][c]).store(dense + (r + i) * columns + c);
      }
    }
  }
}

}  // namespace tpo::CPU_CAPABILITY
