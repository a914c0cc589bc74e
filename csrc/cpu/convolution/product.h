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
// AVX2 has 16 registers, and the others 32.
constexpr int kTileVectors = kWidth == 8 ? 2 : 4;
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
  // With a job, the sums go through finish_tile() to its output, from this pixel and channel.
  const ConvolutionJob* job = nullptr;
  int64_t first_pixel = 0, first_channel = 0;
  // The floats from `panels` to those of the next product, or 0 if they simply follow.
  int64_t to_next_panels = 0;
};

// Some terms of the sums of one tile's columns.
struct Slice {
  int64_t column, start, depth;
  int64_t to_next;  // the floats from its weights to those of the next slice
};

// Takes the rows from `row` on, for as long as they fill a tile.
template <int Rows, int Vectors, class Offsets>
__attribute__((noinline)) void multiply_tiles(const Product& product, const Slice& slice,
                                              int64_t row, const Offsets& all_offsets) {
  constexpr int64_t kPanelsInTile = ceil_div(Vectors * kWidth, kPanel);
  const Offsets offsets = all_offsets + slice.start;
  const int64_t row_stride = product.row_stride, panel_stride = product.depth * kPanel;
  const int64_t depth = slice.depth;
  const float* const panels =
      product.panels + slice.column / kPanel * panel_stride + slice.start * kPanel;
  for (; row + Rows <= product.row_count; row += Rows) {
    const float* const rows = product.rows + row * row_stride;
    // A large layer's weights come from memory. So each tile fetches a panel of the next slice.
    const int64_t ahead = slice.to_next + row / kTileRows % kPanelsInTile * panel_stride;
    Registers<Rows, Vectors> totals;
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      prefetch<Cache::kSecondLevel>(panels + k * kPanel, ahead * sizeof(float), kCacheLine);
      Registers<1, Vectors> weights;
      weights.for_each([&](Floats& weight, int, int v) TPO_LAMBDA {
        const float* const panel = panels + v * kWidth / kPanel * panel_stride;
        weight = Floats::loadu(panel + k * kPanel + v * kWidth % kPanel);
      });
      totals.for_each([&](Floats& total, int i, int v) TPO_LAMBDA {
        total = fmadd(Floats(rows[i * row_stride + offsets[k]]), weights[v], total);
      });
    }

    const int64_t sum_stride = product.sum_stride;
    float* const sums = product.sums + row * sum_stride + slice.column;
    if (slice.start > 0) {
      totals.for_each([&](Floats& total, int i, int v) TPO_LAMBDA {
        total = total + Floats::loadu(sums + i * sum_stride + v * kWidth);
      });
    }
    if (product.job && slice.start + depth == product.depth) {
      finish_tile(*product.job, totals,
                  {product.first_pixel + row, Rows, product.first_channel + slice.column,
                   min(Vectors * kWidth, product.columns - slice.column)});
    } else {
      totals.for_each([&](Floats total, int i, int v)
                          TPO_LAMBDA { total.store(sums + i * sum_stride + v * kWidth); });
    }
  }
}

// Takes the rows from `row` on, in the tallest tiles that they fill.
template <int Rows, int Vectors, class Offsets>
TPO_INLINE void multiply_rows(const Product& product, const Slice& slice, int64_t row,
                              const Offsets& offsets) {
  if (product.row_count - row >= Rows) {
    multiply_tiles<Rows, Vectors>(product, slice, row, offsets);
    row += (product.row_count - row) / Rows * Rows;
  }
  if constexpr (Rows > 1) {
    constexpr int kFewer = !kIsTuned ? 1 : Rows > kTileRows ? kTileRows : Rows - 1;
    if (row < product.row_count) multiply_rows<kFewer, Vectors>(product, slice, row, offsets);
  }
}

template <int Vectors = kTileVectors, class Offsets>
TPO_INLINE void multiply_slice(const Product& product, const Slice& slice, const Offsets& offsets) {
  if constexpr (Vectors > 1) {
    const bool has_spare_vector = product.columns - slice.column <= (Vectors - 1) * kWidth;
    if (has_spare_vector) return multiply_slice<Vectors - 1>(product, slice, offsets);
  }
  // A narrow tile is twice as tall, since its few sums would wait for one another.
  multiply_rows<Vectors == 1 && kIsTuned ? 2 * kTileRows : kTileRows, Vectors>(product, slice, 0,
                                                                               offsets);
}

template <class Offsets = Adjacent>
void multiply(const Product& product, Offsets offsets = {}) {
  for (int64_t start = 0; start < product.depth; start += kSliceDepth) {
    Slice slice{0, start, min(kSliceDepth, product.depth - start), kSliceDepth * kPanel};
    if (start + slice.depth == product.depth) {
      slice.to_next = product.to_next_panels ? product.to_next_panels : kChunk * product.depth;
      slice.to_next -= start * kPanel;
    }
    for (; slice.column < product.columns; slice.column += kTileColumns) {
      multiply_slice(product, slice, offsets);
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
