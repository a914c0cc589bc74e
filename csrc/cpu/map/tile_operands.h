// Presents each operand of a tile as dense rows of one type.
#pragma once

#include "cpu/common/tiles.h"

namespace tpo::CPU_CAPABILITY {

// What a formula's loop works on. An input that does not change along a row has no `in`, but a
// value for each row. Outputs are dense.
template <class T>
struct Rows {
  int64_t count = 1, length;
  const T* in[kMaxInputs];
  const Acc<T>* values[kMaxInputs];
  int64_t stride[kMaxInputs] = {};  // from one row's `in` or value to the next
  T* out[kMaxOutputs] = {};
};

// With `by_rows`, the rows are the Map's own, and all are used where they lie. Otherwise the tile
// is one row, and an operand that is not dense and of type T passes through a buffer. That is not
// refilled while it holds the right values, as it mostly does for a broadcast.
template <class T>
class TileOperands : public Rows<T> {
  using S = Acc<T>;
  using Rows<T>::count, Rows<T>::length, Rows<T>::in, Rows<T>::values, Rows<T>::out;

 public:
  TileOperands(const Map& map, const Tiling& tiling, int inputs, bool by_rows = false)
      : map_(map), tiling_(tiling), inputs_(inputs), by_rows_(by_rows && tiling.split == 1) {
    std::copy_n(map.size, tiling.split + 1, size_);
    for (int k = 0; k < inputs; ++k) {
      const Operand& operand = map.in[k];
      bool dense = true, uniform = true;
      for (int64_t d = 0, below = 1; d <= (by_rows_ ? 0 : tiling.split); below *= map.size[d++]) {
        if (d == tiling.split && tiling.chunk == 1) break;
        dense &= operand.stride[d] == below;
        uniform &= operand.stride[d] == 0;
      }
      in_place_[k] = dense && !uniform && operand.dtype == Types::of<T>;
      in[k] = uniform || !operand.data ? nullptr : in_buffer_[k].elements.data;
      values[k] = in_buffer_[k].values.data;
      if (by_rows_) this->stride[k] = uniform ? operand.stride[1] != 0 : operand.stride[1];
      if (!operand.data) in_buffer_[k].values.data[0] = 1;
    }
  }

  void open(const Tile& tile) {
    const int64_t extent = size_[tiling_.split] = tile.extent(map_, tiling_);
    count = by_rows_ ? extent : 1;
    length = by_rows_ ? tiling_.below : extent * tiling_.below;
    for (int k = 0; k < inputs_; ++k) {
      const Operand& operand = map_.in[k];
      if (!operand.data) continue;
      const int64_t offset = tile.offset(map_, tiling_, operand);
      if (in_place_[k]) {
        in[k] = static_cast<const T*>(operand.data) + offset;
      } else if (offset != held_offset_[k] || extent > held_extent_[k]) {
        fill_buffer(k, offset);
        held_offset_[k] = offset;
        held_extent_[k] = extent;
      }
    }
    for (int k = 0; k < kMaxOutputs; ++k) {
      const Operand& operand = map_.out[k];
      if (!operand.data || k == map_.summed) continue;
      out_offset_[k] = tile.offset(map_, tiling_, operand);
      out[k] = operand.dtype == Types::of<T> ? static_cast<T*>(operand.data) + out_offset_[k]
                                             : out_buffer_[k].data;
    }
  }

  void close() {
    if constexpr (std::is_same_v<T, S>) {
      for (int k = 0; k < kMaxOutputs; ++k) {
        if (out[k] != out_buffer_[k].data) continue;
        scatter(map_.out[k].data, map_.out[k].dtype, out_offset_[k], out[k], length);
      }
    }
  }

 private:
  void fill_buffer(int k, int64_t offset) {
    const Operand& from = map_.in[k];
    if (in[k]) {
      const StridedLayout layout{tiling_.split + 1, size_, from.stride};
      return gather(in_buffer_[k].elements.data, from.data, from.dtype, offset, layout);
    }
    S* const to = in_buffer_[k].values.data;
    const int64_t n = this->stride[k] ? count : 1, step = this->stride[k] ? from.stride[1] : 1;
    gather(to, from.data, from.dtype, offset, StridedLayout{1, &n, &step});
    if constexpr (std::is_same_v<T, c10::BFloat16>) {
      // store_any_order needs the standard NaN.
      for (int64_t i = 0; i < n; ++i) to[i] = to[i] == to[i] ? to[i] : NAN;
    }
  }

  const Map& map_;
  const Tiling& tiling_;
  const int inputs_;
  const bool by_rows_;
  int64_t size_[kMaxRank];
  bool in_place_[kMaxInputs];
  int64_t held_offset_[kMaxInputs] = {}, held_extent_[kMaxInputs] = {};
  int64_t out_offset_[kMaxOutputs];
  union {
    Buffer<T> elements;
    Buffer<S> values;
  } in_buffer_[kMaxInputs];
  Buffer<T> out_buffer_[kMaxOutputs];
};

// Whether to run the operands row by row where they lie, instead of through buffers.
template <class T>
bool runs_in_place(const Map& map, int inputs, int64_t least_row = kStep<T>) {
  // Short rows pay off if each has its own sum, or an operand whose buffer each tile would refill.
  bool moves_on = map.summed >= 0;
  for (int k = 0; k < inputs; ++k) {
    const Operand& in = map.in[k];
    if (in.stride[0] != 0 && (in.stride[0] != 1 || in.dtype != Types::of<T>)) return false;
    moves_on |= map.rank > 1 && in.stride[1] != 0 && in.stride[1] != in.stride[0] * map.size[0];
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    if (map.out[k].data && k != map.summed && map.out[k].dtype != Types::of<T>) return false;
  }
  return map.rank == 1 || map.size[0] >= kLongRow ||
         (moves_on && map.size[0] >= least_row && map.size[0] * map.size[1] >= kTile / 2);
}

// With no buffer to fit, tiles grow until there are just enough for equal shares among threads.
inline Tiling in_place_tiling(const Map& map) {
  const int64_t most = min(kGrain, kTile * map.size[0]);
  return Tiling(map, 1, min(max(map.numel / 32, 2 * kTile), most));
}

// The type that a Map's rows are run in: its own if every operand has it, else the type to compute
// in, which the others are converted to and from a tile at a time. A scalar may have any.
inline DType row_dtype(const Map& map, int inputs) {
  bool alike = true;
  for (int k = 0; k < inputs; ++k) {
    const Operand& in = map.in[k];
    alike &= in.dtype == map.dtype || std::count(in.stride, in.stride + map.rank, 0) == map.rank;
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    alike &= !map.out[k].data || k == map.summed || map.out[k].dtype == map.dtype;
  }
  return alike || map.dtype == DType::F64 ? map.dtype : DType::F32;
}

}  // namespace tpo::CPU_CAPABILITY
