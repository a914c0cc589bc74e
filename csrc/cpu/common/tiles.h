// Cuts the index space of a Map into tiles, the blocks that a thread works on one at a time.
//
// One dimension, `split`, is cut into chunks. A tile covers all of the dimensions inside that one,
// one chunk of it, and one index of each dimension outside it. The cut depends on the shape alone,
// so sums come out the same on any number of threads.
#pragma once

#include "cpu/common/convert.h"
#include "jobs/map.h"

namespace tpo::CPU_CAPABILITY {

// Shorter rows are not worth a tile each.
constexpr int64_t kLongRow = 256;

struct Tiling {
  int split = 0;
  int64_t below = 1;        // elements in the dimensions inside `split`
  int64_t chunk;            // indices of `split` in a tile; the last tile may have fewer
  int64_t count[kMaxRank];  // tiles along each dimension from `split` up
  int64_t tiles = 1;        // in all

  // Makes tiles as large as fit `capacity` elements, splitting no dimension above `max_split`.
  Tiling(const Map& map, int max_split, int64_t capacity) {
    while (split < min(max_split, map.rank - 1) && below * map.size[split] <= capacity) {
      below *= map.size[split];
      ++split;
    }
    chunk = choose_chunk(map.size[split], capacity / below);
    for (int d = split; d < map.rank; ++d) {
      count[d] = d == split ? ceil_div(map.size[d], chunk) : map.size[d];
      tiles *= count[d];
    }
  }

  int64_t tile_size() const { return below * chunk; }

 private:
  // Whole steps in a tile spare the loops their tails, and equal tiles balance the threads.
  int64_t choose_chunk(int64_t size, int64_t max_chunk) const {
    if (size <= max_chunk) return size;
    constexpr int64_t kWidestStep = 32;  // floats, with AVX-512
    const bool needs_rounding = max_chunk >= kWidestStep && below % kWidestStep != 0;
    const int64_t unit = needs_rounding ? kWidestStep : 1;
    const int64_t chunks = ceil_div(size, max_chunk - max_chunk % unit);
    return round_up(ceil_div(size, chunks), unit);
  }
};

// The position of one tile.
struct Tile {
  static constexpr uint32_t kAllDims = ~0u;

  int64_t index[kMaxRank];  // in tiles, for the dimensions from `split` up

  // Moves to tile `number`, counting only along the dimensions whose bit is set in `dims`. The
  // other indices stay as they are.
  void seek(const Map& map, const Tiling& tiling, int64_t number, uint32_t dims) {
    for (int d = tiling.split; d < map.rank; ++d) {
      if (!((dims >> d) & 1)) continue;
      if (number >= tiling.count[d]) {
        index[d] = number % tiling.count[d];
        number /= tiling.count[d];
      } else {  // this spares a division
        index[d] = number;
        number = 0;
      }
    }
  }

  // Moves to the next tile.
  void advance(const Map& map, const Tiling& tiling) {
    for (int d = tiling.split; d < map.rank; ++d) {
      if (++index[d] != tiling.count[d]) return;
      index[d] = 0;
    }
  }

  // This tile's size along `split`.
  int64_t extent(const Map& map, const Tiling& tiling) const {
    return min(tiling.chunk, map.size[tiling.split] - index[tiling.split] * tiling.chunk);
  }

  // Where this tile starts in an operand, in elements.
  int64_t offset(const Map& map, const Tiling& tiling, const Operand& operand) const {
    int64_t offset = index[tiling.split] * tiling.chunk * operand.stride[tiling.split];
    for (int d = tiling.split + 1; d < map.rank; ++d) offset += index[d] * operand.stride[d];
    return offset;
  }
};

}  // namespace tpo::CPU_CAPABILITY
