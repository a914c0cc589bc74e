// Between short dense rows and lines that each hold one column. Both sides are padded buffers.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kMaxShortRow = 64;

template <class S>
TPO_INLINE void transpose_square(S* to, int64_t to_stride, const S* from, int64_t from_stride) {
  at::vec::transpose_mxn<S, kLanes<S>, kLanes<S>>(from, from_stride, to, to_stride);
}

// Rows and columns are both rounded up to whole vectors.
template <class S>
__attribute__((noinline, flatten)) void rows_to_lines(S* __restrict lines, int64_t pitch,
                                                      const S* __restrict dense, int64_t rows,
                                                      int64_t columns) {
  for (int64_t r = 0; r < rows; r += kLanes<S>) {
    for (int64_t c = 0; c < columns; c += kLanes<S>) {
      transpose_square(lines + c * pitch + r, pitch, dense + r * columns + c, columns);
    }
  }
}

template <class S>
__attribute__((noinline, flatten)) void lines_to_rows(S* __restrict dense,
                                                      const S* __restrict lines, int64_t pitch,
                                                      int64_t rows, int64_t columns) {
  alignas(64) S padded[kLanes<S>][kMaxShortRow];
  for (int64_t r = 0; r < rows; r += kLanes<S>) {
    for (int64_t c = 0; c < columns; c += kLanes<S>) {
      transpose_square(&padded[0][c], kMaxShortRow, lines + c * pitch + r, pitch);
    }
    // In this order, each row overwrites what the one before it spilled.
    for (int64_t i = 0; i < kLanes<S>; ++i) {
      for (int64_t c = 0; c < columns; c += kLanes<S>) {
        Vec<S>::loadu(&padded[i][c]).store(dense + (r + i) * columns + c);
      }
    }
  }
}

}  // namespace tpo::CPU_CAPABILITY
