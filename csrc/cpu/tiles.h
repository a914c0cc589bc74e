// Cuts a Map into tiles and presents each operand of a tile as a dense array of one type.
#pragma once

#include "cpu/convert.h"
#include "jobs/map.h"

namespace tpo::CPU_CAPABILITY {

// Shorter rows are not worth a tile each.
constexpr int64_t kLongRow = 256;

// Whether the rows are long and can all be read and written where they lie, as type T.
template <class T>
bool has_plain_rows(const Map& map, int inputs) {
  bool plain = map.rank == 1 || map.size[0] >= kLongRow;
  for (int k = 0; k < inputs; ++k) {
    const Operand& in = map.in[k];
    plain &= in.stride[0] == 0 || (in.stride[0] == 1 && in.dtype == Types::of<T>);
  }
  for (int k = 0; k < kMaxOutputs; ++k) {
    plain &= !map.out[k].data || k == map.summed || map.out[k].dtype == Types::of<T>;
  }
  return plain;
}

// What a row loop works on. Element i of an input is at in[k] + (i & mask[k]), so that a mask of
// 0 repeats one step of values.
template <class T>
struct Row {
  const T* in[kMaxInputs];
  int64_t mask[kMaxInputs];
  T* out[kMaxOutputs] = {};
};

// A tile covers all of the dimensions below `split`, and up to `chunk` indices of that one.
// The cut depends on the shape alone, so sums come out the same on any number of threads.
struct Tiling {
  int split = 0;
  int64_t below = 1;  // elements under one index of `split`
  int64_t chunk;
  int64_t count[kMaxRank];  // tiles along each dimension from `split` up
  int64_t tiles = 1;

  // Only a tile that is part of one row, and needs no buffer, may hold more than kTile.
  Tiling(const Map& map, bool one_row_a_tile, int64_t capacity) {
    while (!one_row_a_tile && split + 1 < map.rank && below * map.size[split] <= capacity) {
      below *= map.size[split++];
    }
    chunk = lesser(capacity / below, map.size[split]);
    // Whole vectors in a tile spare the loops their tails.
    if (chunk < map.size[split] && chunk > 32) chunk -= chunk % 32;
    for (int d = split; d < map.rank; ++d) {
      count[d] = d == split ? ceil_div(map.size[d], chunk) : map.size[d];
      tiles *= count[d];
    }
  }

  int64_t tile_size() const { return below * chunk; }
};

struct Tile {
  int64_t index[kMaxRank];  // counts tiles, from `split` up

  // Sets the index along the dimensions whose bit is in `dims` from a running number.
  void seek(const Map& map, const Tiling& tiling, int64_t number, uint32_t dims) {
    for (int d = tiling.split; d < map.rank; ++d) {
      if (!(dims >> d & 1)) continue;
      const bool wraps = number >= tiling.count[d];
      index[d] = wraps ? number % tiling.count[d] : number;
      number = wraps ? number / tiling.count[d] : 0;
    }
  }

  int64_t extent(const Map& map, const Tiling& tiling) const {
    return lesser(tiling.chunk, map.size[tiling.split] - index[tiling.split] * tiling.chunk);
  }

  int64_t offset(const Map& map, const Tiling& tiling, const Operand& operand) const {
    int64_t offset = index[tiling.split] * tiling.chunk * operand.stride[tiling.split];
    for (int d = tiling.split + 1; d < map.rank; ++d) offset += index[d] * operand.stride[d];
    return offset;
  }
};

// Operands that are dense and of type T are used in place. The others pass through a buffer,
// which is not refilled while it holds the right values, as it mostly does for a broadcast.
template <class T>
class TileOperands : public Row<T> {
  using Row<T>::in, Row<T>::mask, Row<T>::out;

 public:
  TileOperands(const Map& map, const Tiling& tiling, int inputs)
      : map_(map), tiling_(tiling), inputs_(inputs) {
    std::copy_n(map.size, tiling.split + 1, size_);
    for (int k = 0; k < inputs; ++k) {
      const Operand& operand = map.in[k];
      bool dense = true, uniform = true;
      for (int64_t d = 0, below = 1; d <= tiling.split; below *= map.size[d++]) {
        if (d == tiling.split && tiling.chunk == 1) break;
        dense &= operand.stride[d] == below;
        uniform &= operand.stride[d] == 0;
      }
      in_place_[k] = dense && operand.data && operand.dtype == Types::of<T>;
      in[k] = in_buffer_[k].data;
      mask[k] = uniform ? 0 : -1;
      if (!operand.data) fill_padded(in_buffer_[k].data, T(1), kStep<T>);
    }
  }

  // Points `in` and `out` at the tile, and returns its number of elements.
  int64_t open(const Tile& tile) {
    const int64_t extent = size_[tiling_.split] = tile.extent(map_, tiling_);
    for (int k = 0; k < inputs_; ++k) {
      const Operand& operand = map_.in[k];
      const int64_t offset = tile.offset(map_, tiling_, operand);
      if (in_place_[k]) {
        in[k] = static_cast<const T*>(operand.data) + offset;
      } else if (operand.data && (offset != held_offset_[k] || extent > held_extent_[k])) {
        constexpr int64_t step = kStep<T>, no_stride = 0;
        gather(in_buffer_[k].data, operand.data, operand.dtype, offset,
               mask[k] ? Box{tiling_.split + 1, size_, operand.stride} : Box{1, &step, &no_stride});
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
    return extent * tiling_.below;
  }

  void close(int64_t n) {
    if constexpr (std::is_same_v<T, Acc<T>>) {
      for (int k = 0; k < kMaxOutputs; ++k) {
        if (out[k] != out_buffer_[k].data) continue;
        scatter(map_.out[k].data, map_.out[k].dtype, out_offset_[k], out[k], n);
      }
    }
  }

 private:
  const Map& map_;
  const Tiling& tiling_;
  const int inputs_;
  int64_t size_[kMaxRank];
  bool in_place_[kMaxInputs];
  int64_t held_offset_[kMaxInputs] = {}, held_extent_[kMaxInputs] = {};
  int64_t out_offset_[kMaxOutputs];
  Buffer<T> in_buffer_[kMaxInputs], out_buffer_[kMaxOutputs];
};

// The type that a Map's rows are run in: its own if every operand has it, else the type to
// compute in, which the others are converted to and from a tile at a time.
inline DType row_dtype(const Map& map, int inputs) {
  bool uniform = true;
  for (int k = 0; k < inputs; ++k) uniform &= !map.in[k].data || map.in[k].dtype == map.dtype;
  for (int k = 0; k < kMaxOutputs; ++k) {
    uniform &= !map.out[k].data || k == map.summed || map.out[k].dtype == map.dtype;
  }
  return uniform || map.dtype == DType::F64 ? map.dtype : DType::F32;
}

}  // namespace tpo::CPU_CAPABILITY
