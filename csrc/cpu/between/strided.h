// Copies and arithmetic over any strides. The last two dimensions are a *sheet* of rows.
#pragma once

#include <functional>

#include "cpu/common/floats.h"
#include "cpu/common/transpose.h"
#include "jobs/between.h"

namespace tpo::CPU_CAPABILITY::between {

constexpr int kColumns = StridedJob::kRank - 1, kRows = kColumns - 1;

// Some rows and columns of one sheet.
struct Piece {
  const float *a, *b;
  float* out;
  int64_t rows, columns;
};

template <bool RepeatsA, bool RepeatsB, class Operator>
void combine(const StridedJob& job, const Piece piece, const Operator& op) {
  const int64_t a_stride = job.a_strides[kRows], b_stride = job.b_strides[kRows];
  const int64_t out_stride = job.out_strides[kRows];
  for (int64_t row = 0; row < piece.rows; ++row) {
    const float *const a = piece.a + row * a_stride, *const b = piece.b + row * b_stride;
    float* const out = piece.out + row * out_stride;
    for_each_vector(piece.columns, [&](int64_t i, auto... count) TPO_LAMBDA {
      const Floats first = RepeatsA ? Floats(*a) : Floats::loadu(a + i, count...);
      const Floats second = RepeatsB ? Floats(*b) : Floats::loadu(b + i, count...);
      op(first, second).store(out + i, count...);
    });
  }
}

template <class Operator>
void combine(const StridedJob& job, const Piece& piece, const Operator& op) {
  if (job.a_strides[kColumns] == 0) return combine<true, false>(job, piece, op);
  if (job.b_strides[kColumns] == 0) return combine<false, true>(job, piece, op);
  combine<false, false>(job, piece, op);
}

// Two rows of `a` become the two columns of `out`, as in a shuffle of channels.
inline void interleave(const float* __restrict first, const float* __restrict second,
                       float* __restrict out, int64_t n) {
  for (int64_t i = 0; i < n; ++i) out[2 * i] = first[i], out[2 * i + 1] = second[i];
}

inline void copy(const StridedJob& job, const Piece piece) {
  const int64_t a_down = job.a_strides[kRows], a_across = job.a_strides[kColumns];
  const int64_t out_down = job.out_strides[kRows], out_across = job.out_strides[kColumns];
  if (a_across == 1 && out_across == 1) {
    return combine<false, true>(job, piece, [](Floats a, Floats) { return a; });
  }
  const bool transposes = a_down == 1 && out_across == 1;
  if (transposes && piece.columns == 2 && out_down == 2) {
    return interleave(piece.a, piece.a + a_across, piece.out, piece.rows);
  }
  if (transposes && min(piece.rows, piece.columns) >= kWidth) {
    // The last square of each side overlaps the one before.
    for (int64_t i = 0; i < piece.rows; i += kWidth) {
      for (int64_t j = 0; j < piece.columns; j += kWidth) {
        const int64_t row = min(i, piece.rows - kWidth), column = min(j, piece.columns - kWidth);
        transpose_square(piece.out + row * out_down + column, out_down,
                         piece.a + row + column * a_across, a_across);
      }
    }
    return;
  }
  for (int64_t row = 0; row < piece.rows; ++row) {
    for (int64_t column = 0; column < piece.columns; ++column) {
      piece.out[row * out_down + column * out_across] = piece.a[row * a_down + column * a_across];
    }
  }
}

inline void run_piece(const StridedJob& job, const Piece& piece) {
  switch (job.op) {
    case StridedJob::kCopy:
      return copy(job, piece);
    case StridedJob::kAdd:
      return combine(job, piece, std::plus());
    case StridedJob::kSubtract:
      return combine(job, piece, std::minus());
    case StridedJob::kMultiply:
      return combine(job, piece, std::multiplies());
    case StridedJob::kDivide:
      return combine(job, piece, std::divides());
  }
}

inline void run_strided(const StridedJob& job) {
  constexpr int64_t kPieceSize = 8192;
  // The extents of a piece in each dimension, and the number of pieces along it.
  int64_t extents[StridedJob::kRank], counts[StridedJob::kRank], pieces = 1;
  std::fill_n(extents, kRows, 1);
  extents[kColumns] = min(job.sizes[kColumns], kPieceSize / min(job.sizes[kRows], kWidth));
  extents[kRows] = min(job.sizes[kRows], kPieceSize / extents[kColumns]);
  for (int d = 0; d <= kColumns; ++d) pieces *= counts[d] = ceil_div(job.sizes[d], extents[d]);

  parallel(pieces, extents[kRows] * extents[kColumns], [&](int64_t begin, int64_t end) {
    int64_t starts[StridedJob::kRank];
    for (int64_t d = kColumns, rest = begin; d >= 0; rest /= counts[d--]) {
      starts[d] = rest % counts[d] * extents[d];
    }
    for (int64_t index = begin; index < end; ++index) {
      Piece piece{job.a, job.b, job.out, min(extents[kRows], job.sizes[kRows] - starts[kRows]),
                  min(extents[kColumns], job.sizes[kColumns] - starts[kColumns])};
      for (int d = 0; d <= kColumns; ++d) {
        piece.a += starts[d] * job.a_strides[d];
        piece.b += starts[d] * job.b_strides[d];
        piece.out += starts[d] * job.out_strides[d];
      }
      run_piece(job, piece);
      for (int d = kColumns; d >= 0 && (starts[d] += extents[d]) >= job.sizes[d]; --d)
        starts[d] = 0;
    }
  });
}

}  // namespace tpo::CPU_CAPABILITY::between
