// Cuts maxout's pools into tiles for the threads. jobs/maxout.h defines pools and their members.
#pragma once

#include "cpu/common/convert.h"
#include "jobs/maxout.h"

namespace tpo::CPU_CAPABILITY {

// Up to kTile consecutive pools. In the (rows, inner) output, they are several short rows or a part
// of one long row.
struct PoolTile {
  int64_t rows, columns;
  int64_t input_offset;
  int64_t output_offset;  // also into the index

  int64_t pools() const { return rows * columns; }
};

// Calls body(tile) on torch's threads. Short rows are joined into tiles of up to `max_pools`.
template <class Body>
void for_each_tile(const Pools& pools, int64_t max_pools, const Body& body) {
  const int64_t tiles_per_row = ceil_div(pools.inner, kTile);
  const int64_t tile_columns = ceil_div(pools.inner, tiles_per_row);
  const int64_t tile_rows = max(max_pools / pools.inner, int64_t{1});
  const int64_t tiles = ceil_div(pools.rows, tile_rows) * tiles_per_row;
  parallel(tiles, tile_rows * tile_columns * pools.groups, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      const int64_t row = number / tiles_per_row * tile_rows;
      const int64_t column = number % tiles_per_row * tile_columns;
      body(PoolTile{.rows = min(tile_rows, pools.rows - row),
                    .columns = min(tile_columns, pools.inner - column),
                    .input_offset = row * pools.groups * pools.inner + column,
                    .output_offset = row * pools.inner + column});
    }
  });
}

// How many pools hold about this many inputs, in whole steps on every instruction set.
inline int64_t pools_holding(int64_t inputs, const Pools& pools) {
  constexpr int64_t kWidestStep = 32;
  const int64_t steps = max(inputs / pools.groups / kWidestStep, int64_t{1});
  return min(steps * kWidestStep, kTile);
}

// Contiguous pools of 2 or 4 can be taken apart with shuffles. For those, this calls body with the
// pool size as a compile-time constant. For any others it does nothing.
template <class Body>
TPO_INLINE void if_pairs_or_quads(const Pools& pools, const Body& body) {
  if (pools.inner != 1) return;
  if (pools.groups == 2) body(std::integral_constant<int, 2>{});
  if (pools.groups == 4) body(std::integral_constant<int, 4>{});
}

}  // namespace tpo::CPU_CAPABILITY
