// The product of a few rows and a chunk of the packed weights, and how threads share such products.
//
// A *tile* of kTileRows rows by kTileVectors vectors is summed in registers. The depth is taken in
// slices, so that a tile's weights stay in the first-level cache while all the rows pass over them.
#pragma once

#include "cpu/common/heap_array.h"
#include "cpu/convolution/finish.h"

namespace tpo::CPU_CAPABILITY::convolution {

constexpr int64_t kPanel = ConvolutionJob::kPanel;
constexpr int64_t kChunk = 64;  // output channels that are summed before they are finished
constexpr int kTileRows = 6;
constexpr int kTileVectors = kWidth == 8 ? 2 : 4;  // AVX2 has 16 registers, and the others 32
constexpr int64_t kTileColumns = kTileVectors * kWidth;
// parallel() counts elements of an elementwise loop, which take as long as this many products.
constexpr int64_t kProductsInElement = 8;
constexpr int64_t kSliceDepth = 4096 / kTileColumns;

// A row whose elements lie side by side. Any other row comes with a list of their offsets.
struct Adjacent {
  int64_t first = 0;
  TPO_INLINE int64_t operator[](int64_t k) const { return first + k; }
  TPO_INLINE Adjacent operator+(int64_t k) const { return {first + k}; }
};

struct Product {
  const float* rows;
  int64_t row_count, row_stride;
  const float* panels;  // each is (depth, kPanel)
  int64_t depth, columns;
  float* sums;  // whose rows have room for whole vectors
  int64_t sum_stride = kChunk;
};

// Sums `depth` terms. With `continues`, it adds to the sums of the slices before.
template <int Rows, int Vectors, class Offsets>
__attribute__((noinline)) void multiply_tile(const float* rows, int64_t row_stride, Offsets offsets,
                                             const float* panels, int64_t panel_stride,
                                             int64_t depth, float* sums, int64_t sum_stride,
                                             bool continues) {
  Floats totals[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) totals[i / Vectors][i % Vectors] = Floats(0);
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k) {
    Floats weights[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const float* const panel = panels + v * kWidth / kPanel * panel_stride;
      weights[v] = Floats::loadu(panel + k * kPanel + v * kWidth % kPanel);
    }
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const Floats input(rows[row * row_stride + offsets[k]]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) totals[row][v] = fmadd(input, weights[v], totals[row][v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* const to = sums + i / Vectors * sum_stride + i % Vectors * kWidth;
    const Floats total = totals[i / Vectors][i % Vectors];
    (continues ? total + Floats::loadu(to) : total).store(to);
  }
}

// Calls the multiply_tile of this size.
template <int Rows = kTileRows, int Vectors = kTileVectors, class... Arguments>
TPO_INLINE void multiply_any_tile(int64_t rows, int64_t vectors, Arguments... arguments) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_any_tile<Rows - 1, Vectors>(rows, vectors, arguments...);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_any_tile<Rows, Vectors - 1>(rows, vectors, arguments...);
  }
  multiply_tile<Rows, Vectors>(arguments...);
}

template <class Offsets = Adjacent>
void multiply(const Product& product, Offsets offsets = {}) {
  const int64_t panel_stride = product.depth * kPanel;
  for (int64_t start = 0; start < product.depth; start += kSliceDepth) {
    const int64_t depth = min(kSliceDepth, product.depth - start);
    for (int64_t column = 0; column < product.columns; column += kTileColumns) {
      const float* const panels = product.panels + column / kPanel * panel_stride + start * kPanel;
      const int64_t vectors = ceil_div(product.columns - column, kWidth);
      for (int64_t row = 0; row < product.row_count; row += kTileRows) {
        multiply_any_tile(product.row_count - row, vectors, product.rows + row * product.row_stride,
                          product.row_stride, offsets + start, panels, panel_stride, depth,
                          product.sums + row * product.sum_stride + column, product.sum_stride,
                          start > 0);
      }
    }
  }
  allow_interruption(product.row_count * product.columns * product.depth / kProductsInElement);
}

// Some rows of a product, and some of its columns.
struct Block {
  int64_t first_row, rows;
  int64_t first_column, end_column;
};

// Cuts a product into blocks, in a number that threads can share evenly. No sum is ever split, so
// the result does not depend on the number of threads.
class Blocks {
 public:
  Blocks(const ConvolutionJob& job, int64_t rows, int64_t most_rows)
      : rows_(rows), columns_(job.out_channels) {
    // With few rows, reading the weights is most of the work, so each thread takes some of those.
    const bool splits_columns = rows < columns_ && rows <= most_rows * job.threads;
    column_parts_ = splits_columns ? min(job.threads, ceil_div(columns_, kTileColumns)) : 1;
    const int64_t wanted = round_up(ceil_div(rows, most_rows), job.threads / column_parts_);
    row_parts_ = min(wanted, ceil_div(rows, int64_t{kTileRows}));
  }

  int64_t count() const { return row_parts_ * column_parts_; }

  Block operator[](int64_t index) const {
    const int64_t row_part = index % row_parts_, column_part = index / row_parts_;
    const int64_t first_row = edge(rows_, kTileRows, row_part, row_parts_);
    return {first_row, edge(rows_, kTileRows, row_part + 1, row_parts_) - first_row,
            edge(columns_, kTileColumns, column_part, column_parts_),
            edge(columns_, kTileColumns, column_part + 1, column_parts_)};
  }

  int64_t cost(int64_t depth) const {
    return ceil_div(rows_ * columns_ * depth, kProductsInElement * count());
  }

 private:
  // Where a part starts, if `size` is shared out in whole units.
  static int64_t edge(int64_t size, int64_t unit, int64_t part, int64_t parts) {
    return min(size, ceil_div(size, unit) * part / parts * unit);
  }

  int64_t rows_, columns_, row_parts_, column_parts_;
};

}  // namespace tpo::CPU_CAPABILITY::convolution
