// The products of matrices in Viterbi and the CRF, with any operation as the multiply-add:
//
//   out[row, j] = initial
//   for each k:  out[row, j] = combine(out[row, j], left[row, k], right[k, j])
//
// Every entry takes its terms in that order, so a row's result does not depend on the other rows.
// A tile of the result stays in registers while a slice of the depth passes.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
struct TagProduct {
  int64_t rows, depth;
  int64_t columns;  // in whole vectors
  const S* left;
  int64_t left_row_stride, left_depth_stride;
  const S* right;
  int64_t right_pitch;
  S* out;
  int64_t out_pitch;

  template <class Combine>
  TPO_INLINE void compute(S initial, const Combine& combine) const {
    // With so many columns, `right` comes from a far cache, and few of its rows can be streamed.
    const int64_t slice_depth = columns > 256 ? 16 : 256;
    for (int64_t begin = 0; begin < depth; begin += slice_depth) {
      const Slice<Combine> slice{*this, begin, min(begin + slice_depth, depth), initial, combine};
      int64_t row = 0;
      for (; row + kTileRows <= rows; row += kTileRows)
        slice.template strip<kTileRows, kWideTile>(row);
      // A single row needs more vectors, as independent chains of instructions.
      for (; row < rows; ++row) slice.template strip<1, 8>(row);
    }
  }

  void multiply() const {
    compute(/*initial=*/0, [](const Vec<S>& sum, const Vec<S>& a, const Vec<S>& b)
                               TPO_LAMBDA { return at::vec::fmadd(a, b, sum); });
  }

 private:
  static constexpr int kTileRows = 4;
  static constexpr int kWideTile = sizeof(Vec<S>) == 32 ? 2 : 4;  // AVX2 has only 16 registers

  template <class Combine>
  struct Slice {
    const TagProduct& product;
    int64_t begin, end;
    S initial;
    const Combine& combine;

    // All columns of `Rows` rows, in tiles of `Vectors` vectors, and then in narrower ones.
    template <int Rows, int Vectors>
    TPO_INLINE void strip(int64_t row, int64_t column = 0) const {
      constexpr int64_t kWidth = Vectors * kLanes<S>;
      for (; column + kWidth <= product.columns; column += kWidth) tile<Rows, Vectors>(row, column);
      if constexpr (Vectors > 1) strip<Rows, Vectors / 2>(row, column);
    }

    template <int Rows, int Vectors>
    TPO_INLINE void tile(int64_t row, int64_t column) const {
      const auto out = [&](int i) TPO_LAMBDA {
        return product.out + (row + i / Vectors) * product.out_pitch + column +
               i % Vectors * kLanes<S>;
      };
      Vec<S> totals[Rows * Vectors];
#pragma GCC unroll 16
      for (int i = 0; i < Rows * Vectors; ++i) {
        totals[i] = begin == 0 ? Vec<S>(initial) : Vec<S>::loadu(out(i));
      }
      const S* left =
          product.left + row * product.left_row_stride + begin * product.left_depth_stride;
      const S* right = product.right + begin * product.right_pitch + column;
      for (int64_t k = begin; k < end; ++k) {
#pragma GCC unroll 16
        for (int i = 0; i < Rows * Vectors; ++i) {
          totals[i] = combine(totals[i], Vec<S>(left[i / Vectors * product.left_row_stride]),
                              Vec<S>::loadu(right + i % Vectors * kLanes<S>));
        }
        left += product.left_depth_stride;
        right += product.right_pitch;
      }
#pragma GCC unroll 16
      for (int i = 0; i < Rows * Vectors; ++i) totals[i].store(out(i));
    }
  };
};

}  // namespace tpo::CPU_CAPABILITY
