// The maximum of each pool, and the index of its winner.
//
//   - Strided pools (inner > 1): each SIMD lane takes a pool, and a load is one member of each.
//   - Short contiguous pools: they are shuffled or transposed into that form.
//   - Long contiguous pools: the lanes take the members of one pool.
//
// In registers an index is a floating-point number, so that one mask selects it and its value.
#pragma once

#include "cpu/common/any_order.h"
#include "cpu/common/heap_array.h"
#include "cpu/common/transpose.h"
#include "cpu/maxout/odd_pools.h"
#include "cpu/maxout/pool_tiles.h"
#include "math/maxout.h"

namespace tpo::CPU_CAPABILITY {

// A contiguous pool is long from two steps on, or from two cache lines in the type to compute in.
template <class T>
constexpr int64_t kLongPool = min<int64_t>(2 * kStep<T>, 2 * kCacheLine / sizeof(Acc<T>));

// The best member so far of each lane's pool.
template <class V>
struct Winner {
  V value, index;

  TPO_INLINE void challenge(const V& challenger, const V& challenger_index) {
    const V stays = math::stays_best(value, challenger);
    value = math::where(stays, value, challenger);
    index = math::where(stays, index, challenger_index);
  }
};

// For a step of pools whose members lie `stride` apart.
template <class T, class Count>
TPO_INLINE Winner<Step<Acc<T>>> find_winner(const T* x, int groups, int64_t stride, Count count) {
  using V = Step<Acc<T>>;
  Winner<V> winner{load_any_order(x, count), V(0)};
  V member(0);
  for (int g = 1; g < groups; ++g) {
    member = member + V(1);
    winner.challenge(load_any_order(x + g * stride, count), member);
  }
  return winner;
}

// Requests a later step of pools, for the step at column i of the row at x. The loop hops among a
// row's members, and the processor's own prefetcher does not follow so many short runs.
template <class T>
TPO_INLINE void prefetch_pools(const T* x, int groups, int64_t stride, int64_t columns, int64_t i) {
  constexpr int64_t kStepBytes = kStep<T> * sizeof(T);
  const int64_t member_bytes = stride * sizeof(T);
  if (columns == stride) {
    // Whole rows follow each other, so the next one is requested in the order of memory.
    constexpr int64_t kMinBytesAhead = 8192;
    const int64_t bytes_ahead = max(groups * member_bytes, kMinBytesAhead);
    prefetch(x + groups * i, bytes_ahead, groups * kStepBytes);
  } else {
    constexpr int64_t kBytesAhead = 512;
    for (int g = 0; g < groups; ++g) prefetch(x + i, g * member_bytes + kBytesAhead, kStepBytes);
  }
}

// Takes `rows` rows of `columns` pools, each with at most 256 members that lie `stride` apart.
// `index` must have room for a step more. `groups` is a number, or a constant.
template <bool Indexed, class T, class Groups>
__attribute__((noinline, flatten)) void pool_strided(const T* x, Groups groups, int64_t stride,
                                                     int64_t rows, int64_t columns, T* out,
                                                     Acc<T>* index, bool prefetches = false) {
  using V = Step<Acc<T>>;
  const auto pool_step = [&](int64_t i, auto count) TPO_LAMBDA {
    if (prefetches) prefetch_pools(x, groups, stride, columns, i);
    const Winner<V> winner = find_winner(x + i, groups, stride, count);
    store_any_order(out + i, winner.value, count);
    if (Indexed) store_step(index + i, in_element_order<T>(winner.index, count));
  };
  int64_t rows_left = rows;
  if constexpr (std::is_same_v<T, Acc<T>>) {
    // Rows that fit a vector go two to a step. Later rows overwrite the excess.
    for (; columns <= kLanes<T> && (rows_left - 1) * columns >= kLanes<T>; rows_left -= 2) {
      const Winner<V> winner = find_winner(x, groups, stride, Halves{groups * stride});
      store_any_order(out, winner.value, Halves{columns});
      if (Indexed) store_any_order(index, winner.index, Halves{columns});
      x += 2 * groups * stride;
      out += 2 * columns;
      index += 2 * columns;
    }
  }
  for (; rows_left > 0; --rows_left) {
    // A short row still takes a whole step, as long as later rows will overwrite the excess.
    const bool may_overrun = rows_left * columns >= kStep<T>;
    cover_with_steps<T>(may_overrun ? max(columns, kStep<T>) : columns, pool_step);
    x += groups * stride;
    out += columns;
    index += columns;
  }
}

// Takes one vector of contiguous pools. Each level of the recursion finds the winners of half
// pools, and then compares each pool's first half with its second.
template <int Groups, class T>
TPO_INLINE Winner<Vec<Acc<T>>> pool_by_shuffles(const T* x) {
  using V = Vec<Acc<T>>;
  if constexpr (Groups == 2) {
    const auto step = load_step(x);
    const auto [even, odd] = at::vec::deinterleave2(step.lo, step.hi);
    Winner<V> winner{even, V(0)};
    winner.challenge(odd, V(1));
    return winner;
  } else {
    const auto lo = pool_by_shuffles<Groups / 2>(x);
    const auto hi = pool_by_shuffles<Groups / 2>(x + Groups / 2 * kLanes<T>);
    const auto [even, odd] = at::vec::deinterleave2(lo.value, hi.value);
    const auto [even_index, odd_index] = at::vec::deinterleave2(lo.index, hi.index);
    Winner<V> winner{even, even_index};
    winner.challenge(odd, odd_index + V(Groups / 2));
    return winner;
  }
}

// Takes whole steps of contiguous pools of an odd size, and returns how many pools that was.
template <int Groups, bool Indexed, class T>
__attribute__((noinline, flatten)) int64_t pool_odd(const T* x, int64_t count, T* out,
                                                    Acc<T>* index) {
  using S = Acc<T>;
  using Pools = OddPools<S, Groups>;
  int64_t done = 0;
  for (; done + kStep<T> <= count; done += kStep<T>) {
    Vec<S> vectors[2 * Groups];
#pragma GCC unroll 8
    for (int k = 0; k < Groups; ++k) {
      const Step<S> step = load_step(x + done * Groups + k * kStep<T>);
      vectors[2 * k] = step.lo;
      vectors[2 * k + 1] = step.hi;
    }
    const auto member = [&](int g) TPO_LAMBDA {
      return Step<S>(Pools::member(vectors, g), Pools::member(vectors + Groups, g));
    };
    Winner<Step<S>> winner{member(0), Step<S>(0)};
#pragma GCC unroll 8
    for (int g = 1; g < Groups; ++g) winner.challenge(member(g), Step<S>(g));
    store_step(out + done, winner.value);
    if (Indexed) store_step(index + done, winner.index);
  }
  return done;
}

// Takes `count` short contiguous pools, and transposes a batch at a time into strided ones.
template <bool Indexed, class T>
__attribute__((noinline)) void pool_transposed(const T* x, int groups, int64_t count, T* out,
                                               Acc<T>* index) {
  using S = Acc<T>;
  constexpr int64_t kBatch = 64;
  alignas(64) S by_pool[(kBatch + 1) * kLongPool<T>];  // the transposition reads past the last pool
  alignas(64) S by_member[kLongPool<T> * kBatch];
  alignas(64) S best[kBatch];
  for (int64_t first = 0; first < count; first += kBatch) {
    const int64_t batch = min(kBatch, count - first);
    convert(by_pool, x + first * groups, batch * groups);
    for (int64_t i = 0; i < batch * groups; i += kStep<T>) read_ahead(x + first * groups + i);
    rows_to_columns(by_member, kBatch, by_pool, batch, groups);
    pool_strided<Indexed>(by_member, groups, /*stride=*/kBatch, /*rows=*/1, /*columns=*/batch, best,
                          index + first);
    convert(out + first, best, batch);
  }
}

// Strided pools of up to 256 members, and short contiguous ones.
template <bool Indexed, class T>
void pool_small(const MaxoutJob& job) {
  const Pools& pools = job.pools;
  // The last short rows of a tile take slow partial steps. With this many pools, those are few.
  constexpr int64_t kMinPools = 8 * kStep<T>;
  const int64_t max_pools = max(pools_holding(kGrain / 4, pools), kMinPools);
  const bool prefetches = exceeds_caches(pools.rows * pools.groups * pools.inner * sizeof(T));
  for_each_tile(pools, max_pools, [&](const PoolTile& tile) {
    const T* x = static_cast<const T*>(job.x) + tile.input_offset;
    T* out = static_cast<T*>(job.out) + tile.output_offset;
    const int64_t count = tile.pools();
    alignas(64) Acc<T> index[kTile + kStep<T>];
    int64_t done = 0;
    if_pairs_or_quads(pools, [&](auto groups) TPO_LAMBDA {
      for (; done + kStep<T> <= count; done += kStep<T>) {
        const auto lo = pool_by_shuffles<groups()>(x + groups() * done);
        const auto hi = pool_by_shuffles<groups()>(x + groups() * (done + kLanes<T>));
        store_step(out + done, {lo.value, hi.value});
        if (Indexed) store_step(index + done, {lo.index, hi.index});
      }
    });
    if (pools.inner == 1) {
      if (pools.groups == 3) done = pool_odd<3, Indexed>(x, count, out, index);
      if (pools.groups == 5) done = pool_odd<5, Indexed>(x, count, out, index);
      if (pools.groups == 7) done = pool_odd<7, Indexed>(x, count, out, index);
      pool_transposed<Indexed>(x + done * pools.groups, pools.groups, count - done, out + done,
                               index + done);
    } else if (pools.groups == 2) {
      constexpr std::integral_constant<int, 2> kPair;
      pool_strided<Indexed>(x, kPair, pools.inner, tile.rows, tile.columns, out, index, prefetches);
    } else {
      pool_strided<Indexed>(x, pools.groups, pools.inner, tile.rows, tile.columns, out, index,
                            prefetches);
    }
    if (Indexed) {
      uint8_t* __restrict bytes = static_cast<uint8_t*>(job.index) + tile.output_offset;
      for (int64_t i = 0; i < count; ++i) bytes[i] = uint8_t(int32_t(index[i]));
    }
  });
}

// Strided pools of more than 256 members. They are cut into slices of 256, whose winners are
// compared in scalar code.
template <class T>
void pool_large_strided(const MaxoutJob& job) {
  using S = Acc<T>;
  const Pools& pools = job.pools;
  for_each_tile(pools, /*max_pools=*/1, [&](const PoolTile& tile) {
    const T* x = static_cast<const T*>(job.x) + tile.input_offset;
    T* out = static_cast<T*>(job.out) + tile.output_offset;
    int64_t* index = job.index ? static_cast<int64_t*>(job.index) + tile.output_offset : nullptr;
    const HeapArray<T> slice_values(kTile);
    T* const slice_value = slice_values.data();
    alignas(64) S slice_index[kTile + kStep<T>];
    for (int64_t first = 0; first < pools.groups; first += Pools::kMaxByteGroups) {
      const int64_t members = min(pools.groups - first, Pools::kMaxByteGroups);
      pool_strided</*Indexed=*/true>(x + first * pools.inner, members, pools.inner, /*rows=*/1,
                                     tile.columns, slice_value, slice_index);
      for (int64_t i = 0; i < tile.columns; ++i) {
        if (first > 0 && math::stays_best(S(out[i]), S(slice_value[i]))) continue;
        out[i] = slice_value[i];
        if (index) index[i] = first + int64_t(slice_index[i]);
      }
    }
  });
}

// The maximum of at least a step of values, or NaN if one of them is.
template <class T>
TPO_INLINE Acc<T> max_or_nan(const T* x, int64_t count) {
  Step<Acc<T>> maxima(-INFINITY);
  Vec<Acc<T>> is_nan(0);
  for_each_whole_step<T>(count, [&](int64_t i, Whole whole) TPO_LAMBDA {
    const auto step = load_any_order(x + i, whole);
    maxima = clamp_min(maxima, step);
    is_nan = is_nan | ((step.lo != step.lo) | (step.hi != step.hi));
  });
  return any_lane(Step<Acc<T>>{is_nan, is_nan}) ? NAN : max_lane(maxima);
}

// The index of the first element that equals `value`, which must occur. NaN matches NaN.
template <class T>
TPO_INLINE int64_t find_first(const T* x, int64_t count, Acc<T> value) {
  using S = Acc<T>;
  using V = Step<S>;
  if (value != value) return std::find_if(x, x + count, [](S v) { return v != v; }) - x;
  // The first match is the farthest from the end, and a lane without a match is masked to 0.
  V from_end(0);
  for_each_whole_step<T>(count, [&](int64_t i, Whole) TPO_LAMBDA {
    const V matches = load_step(x + i) == V(value);
    from_end = clamp_min(from_end, (V(count - i) - lane_numbers<S>()) & matches);
  });
  return count - int64_t(max_lane(from_end));
}

// Long contiguous pools. One pass finds the block of members that holds the maximum, and only that
// block is searched for the winner's index.
template <class T>
__attribute__((flatten)) void pool_long_contiguous(const MaxoutJob& job) {
  constexpr int64_t kMaxBlock = 1024;
  const int64_t groups = job.pools.groups;
  const int64_t block = min(groups, kMaxBlock);
  parallel(job.pools.rows, groups, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = static_cast<const T*>(job.x) + row * groups;
      T& out = static_cast<T*>(job.out)[row];
      Acc<T> best = max_or_nan(x, block);
      int64_t best_block_start = 0;
      for (int64_t next = block; next < groups; next += block) {
        const int64_t start = min(next, groups - block);  // the last block overlaps
        const Acc<T> block_max = max_or_nan(x + start, block);
        if (math::beats(block_max, best)) {
          best = block_max;
          best_block_start = start;
        }
      }
      // Even without an index, a maximum of 0 needs its winner, which tells the sign.
      if (!job.index && best != 0) {
        out = T(best);
        continue;
      }
      const int64_t winner = best_block_start + find_first(x + best_block_start, block, best);
      out = x[winner];
      if (!job.index) continue;
      if (job.pools.has_byte_index()) {
        static_cast<uint8_t*>(job.index)[row] = winner;
      } else {
        static_cast<int64_t*>(job.index)[row] = winner;
      }
    }
  });
}

template <class T>
void pool(const MaxoutJob& job) {
  static_assert(kLongPool<T> >= kStep<T>);
  if (job.pools.inner == 1 && job.pools.groups >= kLongPool<T>) {
    pool_long_contiguous<T>(job);
  } else if (!job.pools.has_byte_index()) {
    pool_large_strided<T>(job);
  } else if (job.index) {
    pool_small</*Indexed=*/true, T>(job);
  } else {
    pool_small</*Indexed=*/false, T>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
