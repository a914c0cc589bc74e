// Cuts a Map into tiles.
#pragma once

#include "cpu/common/convert.h"
#include "jobs/map.h"

namespace tpo::CPU_CAPABILITY {

// Shorter rows are not worth a tile each.
constexpr int64_t kLongRow = 256;

// A tile covers all of the dimensions below `split`, and up to `chunk` indices of that one.
// The cut depends on the shape alone, so sums come out the same on any number of threads.
struct Tiling {
  int split = 0;
  int64_t below = 1;  // elements under one index of `split`
  int64_t chunk;
  int64_t count[kMaxRank];  // tiles along each dimension from `split` up
  int64_t tiles = 1;

  Tiling(const Map& map, int highest_split, int64_t capacity) {
    while (split < min(highest_split, map.rank - 1) && below * map.size[split] <= capacity) {
      below *= map.size[split++];
    }
    const int64_t size = map.size[split], most = capacity / below;
    // Whole vectors in a tile spare the loops their tails, and equal tiles balance the threads.
    const int64_t unit = most >= 32 && below % 32 ? 32 : 1;
    chunk =
        size <= most ? size : round_up(ceil_div(size, ceil_div(size, most - most % unit)), unit);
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

  void advance(const Map& map, const Tiling& tiling) {
    for (int d = tiling.split; d < map.rank && ++index[d] == tiling.count[d]; ++d) index[d] = 0;
  }

  int64_t extent(const Map& map, const Tiling& tiling) const {
    return min(tiling.chunk, map.size[tiling.split] - index[tiling.split] * tiling.chunk);
  }

  int64_t offset(const Map& map, const Tiling& tiling, const Operand& operand) const {
    int64_t offset = index[tiling.split] * tiling.chunk * operand.stride[tiling.split];
    for (int d = tiling.split + 1; d < map.rank; ++d) offset += index[d] * operand.stride[d];
    return offset;
  }
};

}  // namespace tpo::CPU_CAPABILITY
