// Presents the operands of a tile as dense rows of one type T, which is all that a formula's loop
// is compiled for. A Map runs in one of two modes:
//
//   in place   Every operand is already dense or constant along dimension 0. A tile is some of the
//              Map's own rows, and they are used where they lie.
//   buffered   A tile is flattened into a single row. An operand that is not dense and of type T
//              over the whole tile passes through a buffer.
//
// An input is called uniform if it does not change along a row.
#pragma once

#include "cpu/common/heap_array.h"
#include "cpu/common/streaming.h"
#include "cpu/common/tiles.h"

namespace tpo::CPU_CAPABILITY {

// What a formula's loop works on.
template <class T>
struct DenseRows {
  int64_t count = 1;
  int64_t length;
  const T* in[kMaxInputs];              // the first row, or null for a uniform input
  const Acc<T>* values[kMaxInputs];     // of a uniform input: its value in each row
  int64_t row_stride[kMaxInputs] = {};  // in `in` or `values`, whichever the input has
  T* out[kMaxOutputs] = {};             // rows with no gaps, or null if not stored
  bool streams = false;                 // whether the outputs should bypass the cache
};

// One thread's view of the operands. For each tile, call open(), run the formula, and call close().
template <class T>
class TileOperands : public DenseRows<T> {
  using S = Acc<T>;
  using DenseRows<T>::count;
  using DenseRows<T>::length;
  using DenseRows<T>::in;
  using DenseRows<T>::values;
  using DenseRows<T>::row_stride;
  using DenseRows<T>::out;

 public:
  TileOperands(const Map& map, const Tiling& tiling, int inputs, bool in_place)
      : map_(map), tiling_(tiling), inputs_(inputs), has_many_rows_(in_place && tiling.split == 1) {
    std::copy_n(map.size, tiling.split + 1, tile_shape_);
    for (int k = 0; k < inputs; ++k) set_up_input(k);
    this->streams = should_stream();
  }

  // Points the rows at a tile, and fills the buffers of its inputs.
  void open(const Tile& tile) {
    const int64_t extent = tile.extent(map_, tiling_);
    tile_shape_[tiling_.split] = extent;
    count = has_many_rows_ ? extent : 1;
    length = has_many_rows_ ? tiling_.below : extent * tiling_.below;
    for (int k = 0; k < inputs_; ++k) {
      const Operand& operand = map_.in[k];
      if (!operand.data) continue;
      const int64_t offset = tile.offset(map_, tiling_, operand);
      if (needs_no_buffer_[k]) {
        in[k] = static_cast<const T*>(operand.data) + offset;
      } else if (offset != buffered_offset_[k] || extent > buffered_extent_[k]) {
        // Otherwise the buffer still holds the right values, as it mostly does for a broadcast.
        fill_buffer(k, offset);
        buffered_offset_[k] = offset;
        buffered_extent_[k] = extent;
      }
    }
    for (int k = 0; k < kMaxOutputs; ++k) {
      const Operand& operand = map_.out[k];
      if (!operand.data || k == map_.summed_output) continue;
      out_offset_[k] = tile.offset(map_, tiling_, operand);
      if (operand.dtype == Types::of<T>) {
        out[k] = static_cast<T*>(operand.data) + out_offset_[k];
      } else {
        out[k] = out_buffer_[k].data;
      }
    }
  }

  // Converts the outputs that went to a buffer. Rows of a half type have none: see row_dtype().
  void close() {
    if constexpr (std::is_same_v<T, S>) {
      for (int k = 0; k < kMaxOutputs; ++k) {
        if (out[k] != out_buffer_[k].data) continue;
        scatter(map_.out[k].data, map_.out[k].dtype, out_offset_[k], out[k], length);
      }
    }
  }

 private:
  bool should_stream() const {
    for (int k = 0; k < kMaxOutputs; ++k) {
      const bool is_stored = map_.out[k].data && k != map_.summed_output;
      if (is_stored && map_.out[k].dtype != Types::of<T>) return false;  // it goes to a buffer
    }
    // A cache line that gets both kinds of store is slow, so rows should seldom end within one.
    const int64_t row_length = has_many_rows_ ? tiling_.below : tiling_.tile_size();
    const bool has_whole_lines = row_length * sizeof(T) % kCacheLine == 0;
    return (has_whole_lines || row_length >= kTile) && is_worth_streaming(map_.numel * sizeof(T));
  }

  // Decides how input k is read, which is the same for every tile.
  TPO_INLINE void set_up_input(int k) {
    const Operand& operand = map_.in[k];
    const int last_row_dim = has_many_rows_ ? 0 : tiling_.split;
    bool dense = true;
    bool uniform = true;
    int64_t dense_stride = 1;
    for (int d = 0; d <= last_row_dim; ++d) {
      if (d == tiling_.split && tiling_.chunk == 1) break;  // one index, so any stride will do
      dense &= operand.stride[d] == dense_stride;
      uniform &= operand.stride[d] == 0;
      dense_stride *= map_.size[d];
    }
    needs_no_buffer_[k] = dense && !uniform && operand.dtype == Types::of<T>;
    in[k] = uniform || !operand.data ? nullptr : in_buffer_[k].elements.data;
    values[k] = in_buffer_[k].values.data;
    if (has_many_rows_) {
      // A uniform input's values are gathered side by side, or just once if all rows share one.
      const bool has_value_per_row = uniform && operand.stride[1] != 0;
      row_stride[k] = has_value_per_row ? 1 : operand.stride[1];
    }
    if (!operand.data) in_buffer_[k].values.data[0] = 1;
  }

  void fill_buffer(int k, int64_t offset) {
    const Operand& from = map_.in[k];
    const bool uniform = !in[k];
    if (!uniform) {
      const StridedLayout layout{
          .rank = tiling_.split + 1, .size = tile_shape_, .stride = from.stride};
      gather(in_buffer_[k].elements.data, from.data, from.dtype, offset, layout);
      return;
    }
    S* const to = in_buffer_[k].values.data;
    const bool has_value_per_row = row_stride[k] != 0;
    const int64_t n = has_value_per_row ? count : 1;
    const int64_t stride = has_value_per_row ? from.stride[1] : 1;
    gather(to, from.data, from.dtype, offset,
           StridedLayout{.rank = 1, .size = &n, .stride = &stride});
    if constexpr (std::is_same_v<T, c10::BFloat16>) {
      // These may come from a wider dtype, and store_any_order needs the default NaN.
      for (int64_t i = 0; i < n; ++i) to[i] = to[i] == to[i] ? to[i] : NAN;
    }
  }

  const Map& map_;
  const Tiling& tiling_;
  const int inputs_;
  const bool has_many_rows_;  // whether a tile is several of the Map's rows, used in place
  int64_t tile_shape_[kMaxRank];
  bool needs_no_buffer_[kMaxInputs];
  // The part of each input that its buffer holds.
  int64_t buffered_offset_[kMaxInputs] = {};
  int64_t buffered_extent_[kMaxInputs] = {};
  int64_t out_offset_[kMaxOutputs];

  union InputBuffer {
    Buffer<T> elements;
    Buffer<S> values;  // of a uniform input
  };
  struct Buffers {
    InputBuffer in[kMaxInputs];
    Buffer<T> out[kMaxOutputs];
  };
  const HeapArray<Buffers> buffers_{1};
  InputBuffer* const in_buffer_ = buffers_.data()->in;
  Buffer<T>* const out_buffer_ = buffers_.data()->out;
};

// Whether a Map can run in place, and gains by it.
template <class T>
bool runs_in_place(const Map& map, int inputs, int64_t min_row_length = kStep<T>) {
  // Short rows pay off if each has its own sum, or if each tile would have to refill a buffer.
  bool short_rows_pay = map.summed_output != kNoOutput;
  for (int k = 0; k < inputs; ++k) {
    const Operand& in = map.in[k];
    const bool uniform = in.stride[0] == 0;
    const bool has_dense_rows = in.stride[0] == 1 && in.dtype == Types::of<T>;
    if (!uniform && !has_dense_rows) return false;
    const bool would_refill =
        map.rank > 1 && in.stride[1] != 0 && in.stride[1] != in.stride[0] * map.size[0];
    short_rows_pay |= would_refill;
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    const bool is_stored = map.out[k].data && k != map.summed_output;
    if (is_stored && map.out[k].dtype != Types::of<T>) return false;
  }
  if (map.rank == 1 || map.size[0] >= kLongRow) return true;
  // A tile in place spans only dimensions 0 and 1, which must hold enough to be worth one.
  return short_rows_pay && map.size[0] >= min_row_length && map.size[0] * map.size[1] >= kTile / 2;
}

// With no elements to buffer, tiles grow until there are just enough to share evenly.
inline Tiling in_place_tiling(const Map& map) {
  constexpr int64_t kWantedTiles = 32;
  const int64_t wanted_size = max(map.numel / kWantedTiles, 2 * kTile);
  // The buffer of a uniform input holds the values of at most kTile rows.
  const int64_t max_size = min(kGrain, kTile * map.size[0]);
  return Tiling(map, /*max_split=*/1, min(wanted_size, max_size));
}

// The dtype of a Map's rows: its own if every operand has it, and otherwise the type to compute in,
// which the others are converted to and from a tile at a time. A scalar input may have any dtype.
inline DType row_dtype(const Map& map, int inputs) {
  bool all_match = true;
  for (int k = 0; k < inputs; ++k) {
    const Operand& in = map.in[k];
    if (in.dtype == map.dtype) continue;
    const bool is_scalar = std::count(in.stride, in.stride + map.rank, 0) == map.rank;
    all_match &= is_scalar;
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    const bool is_stored = map.out[k].data && k != map.summed_output;
    if (is_stored) all_match &= map.out[k].dtype == map.dtype;
  }
  if (all_match || map.dtype == DType::F64) return map.dtype;
  return DType::F32;
}

}  // namespace tpo::CPU_CAPABILITY
