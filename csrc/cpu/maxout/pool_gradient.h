// The gradient of maxout: each pool's gradient goes to its winner, and the other members get 0.
//
//   - Long rows: one masked copy of the gradients for each member.
//   - Contiguous pools of 2 or 4: gradients and zeros are interleaved in registers.
//   - Anything else: the tile is zeroed, and the gradients are scattered into it.
#pragma once

#include "cpu/common/streaming.h"
#include "cpu/maxout/pool_tiles.h"

namespace tpo::CPU_CAPABILITY {

// Expands a vector of pools into Groups vectors of their members. Each level of the recursion
// halves the pools, and passes the gradient to the half that holds the winner.
template <int Groups, class T>
TPO_INLINE void unpool_by_shuffles(T* grad_x, const Vec<Acc<T>>& grad, const Vec<Acc<T>>& index) {
  using V = Vec<Acc<T>>;
  const V half(Groups / 2);
  const V in_first_half = index < half;
  const V in_second_half = index >= half;
  const auto [grad_lo, grad_hi] = at::vec::interleave2(grad & in_first_half, grad & in_second_half);
  if constexpr (Groups == 2) {
    store_step(grad_x, {grad_lo, grad_hi});
  } else {
    const V index_in_half = index - (half & in_second_half);
    const auto [index_lo, index_hi] = at::vec::interleave2(index_in_half, index_in_half);
    unpool_by_shuffles<Groups / 2>(grad_x, grad_lo, index_lo);
    unpool_by_shuffles<Groups / 2>(grad_x + Groups / 2 * kLanes<T>, grad_hi, index_hi);
  }
}

// Writes one member of `count` pools. It masks bits instead of converting, so half types move at
// their own width.
template <class T>
void unpool_member(T* __restrict grad_x, const T* __restrict grad, const uint8_t* __restrict index,
                   uint8_t member, int64_t count) {
  using Bits = at::vec::int_same_size_t<T>;
  for (int64_t i = 0; i < count; ++i) {
    const Bits won_mask = -Bits(index[i] == member);
    Bits bits;
    std::memcpy(&bits, grad + i, sizeof(T));
    bits &= won_mask;
    std::memcpy(static_cast<void*>(grad_x + i), &bits, sizeof(T));
  }
}

// The rows fit the cache, so zeroing them first costs no memory traffic.
template <class T, class Index>
void zero_and_scatter(T* grad_x, const T* grad, const Index* index, const Pools& pools,
                      int64_t rows, int64_t columns) {
  const int64_t groups = pools.groups;
  const int64_t inner = pools.inner;
  if (columns == inner) {
    std::memset(static_cast<void*>(grad_x), 0, rows * groups * inner * sizeof(T));
  } else {  // a part of one row
    for (int64_t g = 0; g < groups; ++g) std::fill_n(grad_x + g * inner, columns, T(0));
  }
  int64_t column = 0;
  for (int64_t i = 0; i < rows * columns; ++i) {
    // A direct call of the operator may pass any index.
    if (uint64_t(index[i]) < uint64_t(groups)) grad_x[index[i] * inner + column] = grad[i];
    if (++column == columns) {
      column = 0;
      grad_x += groups * inner;
    }
  }
}

// Takes whole steps of contiguous pools of 2 or 4, and returns how many pools that was. For any
// other pools it returns 0.
template <class T>
__attribute__((noinline)) int64_t unpool_pairs_or_quads(T* grad_x, const T* grad,
                                                        const uint8_t* index, const Pools& pools,
                                                        const PoolTile& tile) {
  int64_t done = 0;
  if_pairs_or_quads(pools, [&](auto groups) TPO_LAMBDA {
    alignas(64) Acc<T> float_index[kTile];
    convert(float_index, index, tile.rows);
    for (; done + kStep<T> <= tile.rows; done += kStep<T>) {
      const auto grads = load_step(grad + done);
      const auto indices = load_step(float_index + done);
      unpool_by_shuffles<groups()>(grad_x + groups() * done, grads.lo, indices.lo);
      unpool_by_shuffles<groups()>(grad_x + groups() * (done + kLanes<T>), grads.hi, indices.hi);
    }
  });
  return done;
}

template <class T>
void unpool(const MaxoutGradJob& job) {
  // A shorter row would spend a masked copy mostly on its set-up and its tail.
  constexpr int64_t kMinMaskedColumns = 128;
  const Pools& pools = job.pools;
  const bool is_large = is_worth_streaming(pools.rows * pools.groups * pools.inner * sizeof(T));
  const int64_t max_pools = pools.has_byte_index() ? pools_holding(2 * kTile, pools) : 1;
  for_each_tile(pools, max_pools, [&](const PoolTile& tile) {
    const int64_t groups = pools.groups;
    const int64_t columns = tile.columns;
    const T* grad = static_cast<const T*>(job.grad) + tile.output_offset;
    T* grad_x = static_cast<T*>(job.grad_x) + tile.input_offset;
    if (!pools.has_byte_index()) {
      const int64_t* index = static_cast<const int64_t*>(job.index) + tile.output_offset;
      zero_and_scatter(grad_x, grad, index, pools, tile.rows, columns);
      return;
    }
    const uint8_t* index = static_cast<const uint8_t*>(job.index) + tile.output_offset;
    if (columns >= kMinMaskedColumns) {
      const bool streams = is_large && columns >= kTile / 4;
      Buffer<T> buffer;
      for (int64_t row = 0; row < tile.rows; ++row) {
        for (int64_t member = 0; member < groups; ++member) {
          unpool_member(streams ? buffer.data : grad_x, grad, index, member, columns);
          if (streams) stream_run(grad_x, buffer.data, columns);
          grad_x += pools.inner;
        }
        grad += columns;
        index += columns;
      }
      return;
    }
    const int64_t done = unpool_pairs_or_quads(grad_x, grad, index, pools, tile);
    zero_and_scatter(grad_x + done * groups, grad + done, index + done, pools, tile.rows - done,
                     columns);
  });
}

}  // namespace tpo::CPU_CAPABILITY
