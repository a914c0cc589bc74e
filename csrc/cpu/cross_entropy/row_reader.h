// Presents the classes of a tile's rows as contiguous values of the type to compute in.
#pragma once

#include "cpu/cross_entropy/prefetcher.h"
#include "cpu/cross_entropy/row_tile.h"

namespace tpo::CPU_CAPABILITY {

// How many of a tile's rows go through a Buffer together: as many as fit, if each continues where
// the one before it ends. A short row that is read right after its conversion stalls the processor,
// because its last two stores overlap.
template <class S>
int64_t rows_per_buffer(const RowTile<S>& tile, const Operand& operand, int64_t class_stride) {
  const int64_t classes = tile.job.classes;
  const bool is_one_run =
      class_stride == 1 && tile.tiling.split == 0 && operand.stride[0] == classes;
  return is_one_run ? max(kTile / classes, int64_t{1}) : 1;
}

// It is valid until the tile moves on.
template <class S>
class RowReader {
 public:
  RowReader(const RowTile<S>& tile, const Operand& operand, int64_t class_stride, Buffer<S>& buffer)
      : tile_(tile),
        operand_(operand),
        class_stride_(class_stride),
        in_place_(operand.dtype == Types::of<S> && class_stride == 1),
        rows_at_once_(in_place_ ? 1 : rows_per_buffer(tile, operand, class_stride)),
        buffer_(buffer) {
    tile.row_offsets(row_offsets_, operand);
  }

  // Returns `count` classes of a row, which are copied only if they must be. A row that fits a
  // Buffer must be read whole.
  TPO_INLINE const S* read(int64_t row, int64_t first_class, int64_t count) {
    const int64_t start = offset(row, first_class);
    if (in_place_) return static_cast<const S*>(operand_.data) + start;
    if (rows_at_once_ > 1 && first_row_ <= row && row < end_row_) {
      return buffer_.data + (row - first_row_) * count;
    }
    first_row_ = row;
    end_row_ = min(row + rows_at_once_, tile_.rows);
    const int64_t elements = (end_row_ - first_row_) * count;
    gather(buffer_.data, operand_.data, operand_.dtype, start,
           StridedLayout{1, &elements, &class_stride_});
    return buffer_.data;
  }

  // Starts at the memory that follows what read() takes at once.
  TPO_INLINE Prefetcher<S> ahead_of(int64_t row, int64_t first_class, int64_t count) const {
    return {operand_, offset(row, first_class) + rows_at_once_ * count};
  }

 private:
  TPO_INLINE int64_t offset(int64_t row, int64_t class_index) const {
    return row_offsets_[row] + class_index * class_stride_;
  }

  const RowTile<S>& tile_;
  const Operand& operand_;
  const int64_t class_stride_;
  const bool in_place_;
  const int64_t rows_at_once_;
  Buffer<S>& buffer_;
  int64_t first_row_ = 0, end_row_ = 0;  // those in the buffer
  int64_t row_offsets_[kTileRows];       // of each row's class 0
};

}  // namespace tpo::CPU_CAPABILITY
