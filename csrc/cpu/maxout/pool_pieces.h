// Cuts pools into pieces for the threads.
#pragma once

#include "cpu/common/convert.h"
#include "jobs/maxout.h"

namespace tpo::CPU_CAPABILITY {

// Of the narrow side: part of one long row, or several short ones. It has at most kTile pools.
struct Piece {
  int64_t rows, columns;
  int64_t wide, narrow;  // its offset on each side

  int64_t pools() const { return rows * columns; }
};

template <class Body>
void for_each_piece(const Pools& pools, int64_t most_pools, const Body& body) {
  const int64_t per_row = ceil_div(pools.inner, kTile), columns = ceil_div(pools.inner, per_row);
  const int64_t rows = max(most_pools / pools.inner, int64_t{1});
  parallel(ceil_div(pools.rows, rows) * per_row, rows * columns * pools.groups,
           [&](int64_t begin, int64_t end) {
             for (int64_t number = begin; number < end; ++number) {
               const int64_t row = number / per_row * rows, column = number % per_row * columns;
               body(Piece{min(rows, pools.rows - row), min(columns, pools.inner - column),
                          row * pools.groups * pools.inner + column, row * pools.inner + column});
             }
           });
}

// Whole steps of pools that take about `elements` of the wide side.
inline int64_t pools_in(int64_t elements, const Pools& pools) {
  return min(max(elements / pools.groups / 32, int64_t{1}) * 32, kTile);
}

// Calls body with the pool size as a constant, if the members lie side by side and suit shuffles.
template <class Body>
TPO_INLINE void if_neighbours(const Pools& pools, const Body& body) {
  if (pools.inner != 1) return;
  if (pools.groups == 2) body(std::integral_constant<int, 2>{});
  if (pools.groups == 4) body(std::integral_constant<int, 4>{});
}

}  // namespace tpo::CPU_CAPABILITY
