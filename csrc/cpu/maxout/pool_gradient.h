// The gradient of the pool maximum: each pool's goes to its winner, and zeros to the rest.
#pragma once

#include "cpu/maxout/pool_pieces.h"

namespace tpo::CPU_CAPABILITY {

// Writes Groups vectors with each gradient at its index and zeros elsewhere.
template <int Groups, class T>
TPO_INLINE void spread_neighbours(T* to, const Vec<Acc<T>>& grad, const Vec<Acc<T>>& index) {
  using V = Vec<Acc<T>>;
  const V half(Groups / 2), low = index < half, high = index >= half;
  const auto [a, b] = at::vec::interleave2(grad & low, grad & high);
  if constexpr (Groups == 2) {
    store_step(to, {a, b});
  } else {
    const V rest = index - (half & high);
    const auto [a_index, b_index] = at::vec::interleave2(rest, rest);
    spread_neighbours<Groups / 2>(to, a, a_index);
    spread_neighbours<Groups / 2>(to + Groups / 2 * kLanes<T>, b, b_index);
  }
}

// Masks instead of converting, so half types move at their own width.
template <class T>
void spread_row(T* __restrict to, const T* __restrict grad, const uint8_t* __restrict index,
                uint8_t member, int64_t n) {
  using Bits = at::vec::int_same_size_t<T>;
  for (int64_t i = 0; i < n; ++i) {
    Bits bits;
    std::memcpy(&bits, grad + i, sizeof(T));
    bits &= -Bits(index[i] == member);
    std::memcpy(static_cast<void*>(to + i), &bits, sizeof(T));
  }
}

// Whole rows fit the cache, so clearing them first costs no memory traffic.
template <class T, class Index>
void clear_and_place(T* to, const T* grad, const Index* index, const Pools& pools, int64_t rows,
                     int64_t columns) {
  const int64_t groups = pools.groups, inner = pools.inner;
  if (columns == inner) {
    std::memset(static_cast<void*>(to), 0, rows * groups * inner * sizeof(T));
  } else {
    for (int64_t g = 0; g < groups; ++g) std::fill_n(to + g * inner, columns, T(0));
  }
  for (int64_t i = 0, column = 0; i < rows * columns; ++i) {
    if (uint64_t(index[i]) < uint64_t(groups)) to[index[i] * inner + column] = grad[i];
    if (++column == columns) column = 0, to += groups * inner;
  }
}

template <class T>
void unpool(const MaxoutGradJob& job) {
  const Pools& pools = job.pools;
  const int64_t most = pools.byte_index() ? pools_in(2 * kTile, pools) : 1;
  for_each_piece(pools, most, [&](const Piece& piece) {
    const int64_t groups = pools.groups, n = piece.columns;
    const T* grad = static_cast<const T*>(job.grad) + piece.narrow;
    T* to = static_cast<T*>(job.grad_x) + piece.wide;
    if (!pools.byte_index()) {
      const int64_t* index = static_cast<const int64_t*>(job.index) + piece.narrow;
      return clear_and_place(to, grad, index, pools, piece.rows, n);
    }
    const uint8_t* index = static_cast<const uint8_t*>(job.index) + piece.narrow;
    if (n >= 128) {
      for (int64_t row = 0; row < piece.rows; ++row, grad += n, index += n) {
        for (int64_t g = 0; g < groups; ++g, to += pools.inner) spread_row(to, grad, index, g, n);
      }
      return;
    }
    int64_t done = 0;
    if_neighbours(pools, [&](auto size) TPO_LAMBDA {
      alignas(64) Acc<T> members[kTile];
      convert(members, index, piece.rows);
      for (; done + kStep<T> <= piece.rows; done += kStep<T>) {
        const auto step = load_step(grad + done), member = load_step(members + done);
        spread_neighbours<size()>(to + done * size(), step.lo, member.lo);
        spread_neighbours<size()>(to + (done + kLanes<T>)*size(), step.hi, member.hi);
      }
    });
    clear_and_place(to + done * groups, grad + done, index + done, pools, piece.rows - done, n);
  });
}

}  // namespace tpo::CPU_CAPABILITY
