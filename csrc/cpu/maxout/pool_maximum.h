// The pool maximum. A vector holds one member of several pools, or part of one long dense pool.
#pragma once

#include "cpu/common/any_order.h"
#include "cpu/common/transpose.h"
#include "cpu/maxout/pool_pieces.h"
#include "math/maxout.h"

namespace tpo::CPU_CAPABILITY {

template <class V>
struct Winner {
  V value, index;

  TPO_INLINE void challenge(const V& challenger, const V& challenger_index) {
    const V holds = math::holds(value, challenger);
    value = math::where(holds, value, challenger);
    index = math::where(holds, index, challenger_index);
  }
};

// Rows of `columns` pools of at most 256, whose members are `stride` apart. `index` is padded.
template <bool Indexed, class T>
__attribute__((noinline, flatten)) void pool_rows(const T* x, int groups, int64_t stride,
                                                  int64_t rows, int64_t columns, T* out,
                                                  Acc<T>* index) {
  using V = Step<Acc<T>>;
  const auto step = [&](int64_t i, auto count) TPO_LAMBDA {
    Winner<V> winner{load_any_order(x + i, count), V(0)};
    V position(0);
    for (int g = 1; g < groups; ++g) {
      position = position + V(1);
      winner.challenge(load_any_order(x + g * stride + i, count), position);
    }
    store_any_order(out + i, winner.value, count);
    if (Indexed) store_step(index + i, in_element_order<T>(winner.index, count));
  };
  for (; rows > 0; --rows, x += groups * stride, out += columns, index += columns) {
    // A short row takes a whole step, while later rows will overwrite what that spills.
    cover_with_steps<T>(rows * columns >= kStep<T> ? max(columns, kStep<T>) : columns, step);
  }
}

// One vector of pools whose Groups members lie side by side, as a knockout between neighbours.
template <int Groups, class T>
TPO_INLINE Winner<Vec<Acc<T>>> pool_neighbours(const T* x) {
  using V = Vec<Acc<T>>;
  if constexpr (Groups == 2) {
    const auto step = load_step(x);
    const auto [even, odd] = at::vec::deinterleave2(step.lo, step.hi);
    Winner<V> winner{even, V(0)};
    winner.challenge(odd, V(1));
    return winner;
  } else {
    const auto a = pool_neighbours<Groups / 2>(x);
    const auto b = pool_neighbours<Groups / 2>(x + Groups / 2 * kLanes<T>);
    const auto [even, odd] = at::vec::deinterleave2(a.value, b.value);
    const auto [even_index, odd_index] = at::vec::deinterleave2(a.index, b.index);
    Winner<V> winner{even, even_index};
    winner.challenge(odd, odd_index + V(Groups / 2));
    return winner;
  }
}

// Dense pools are turned, so that each member has a line.
template <bool Indexed, class T>
void pool_turned(const T* x, int groups, int64_t n, T* out, Acc<T>* index) {
  using S = Acc<T>;
  constexpr int64_t kPools = 64;
  alignas(64) S dense[(kPools + 1) * kMaxShortRow], lines[kMaxShortRow * kPools], best[kPools];
  for (int64_t first = 0; first < n; first += kPools) {
    const int64_t count = min(kPools, n - first);
    convert(dense, x + first * groups, count * groups);
    for (int64_t i = 0; i < count * groups; i += kStep<T>) read_ahead(x + first * groups + i);
    rows_to_lines(lines, kPools, dense, count, groups);
    pool_rows<Indexed>(lines, groups, kPools, 1, count, best, index + first);
    convert(out + first, best, count);
  }
}

template <bool Indexed, class T>
void pool_narrow(const MaxoutJob& job) {
  const Pools& pools = job.pools;
  // Enough pools that few of a piece's short rows are left to partial steps.
  const int64_t most = max(pools_in(kGrain / 4, pools), 8 * kStep<T>);
  for_each_piece(pools, most, [&](const Piece& piece) {
    const T* x = static_cast<const T*>(job.x) + piece.wide;
    T* out = static_cast<T*>(job.out) + piece.narrow;
    const int64_t n = piece.pools();
    alignas(64) Acc<T> index[kTile + kStep<T>];
    int64_t done = 0;
    if_neighbours(pools, [&](auto groups) TPO_LAMBDA {
      for (; done + kStep<T> <= n; done += kStep<T>) {
        const auto lo = pool_neighbours<groups()>(x + done * groups());
        const auto hi = pool_neighbours<groups()>(x + (done + kLanes<T>)*groups());
        store_step(out + done, {lo.value, hi.value});
        if (Indexed) store_step(index + done, {lo.index, hi.index});
      }
    });
    if (pools.inner == 1) {
      pool_turned<Indexed>(x + done * pools.groups, pools.groups, n - done, out + done,
                           index + done);
    } else {
      pool_rows<Indexed>(x, pools.groups, pools.inner, piece.rows, piece.columns, out, index);
    }
    if (Indexed) {
      uint8_t* __restrict bytes = static_cast<uint8_t*>(job.index) + piece.narrow;
      for (int64_t i = 0; i < n; ++i) bytes[i] = uint8_t(int32_t(index[i]));
    }
  });
}

// Strided pools of more than 256 are cut into slices of 256, whose winners meet in scalar code.
template <class T>
void pool_wide(const MaxoutJob& job) {
  using S = Acc<T>;
  const Pools& pools = job.pools;
  for_each_piece(pools, 1, [&](const Piece& piece) {
    const T* x = static_cast<const T*>(job.x) + piece.wide;
    T* out = static_cast<T*>(job.out) + piece.narrow;
    int64_t* index = job.index ? static_cast<int64_t*>(job.index) + piece.narrow : nullptr;
    T slice_value[kTile];
    alignas(64) S slice_index[kTile + kStep<T>];
    for (int64_t g = 0; g < pools.groups; g += Pools::kMaxByteGroups) {
      pool_rows<true>(x + g * pools.inner, min(pools.groups - g, Pools::kMaxByteGroups),
                      pools.inner, 1, piece.columns, slice_value, slice_index);
      for (int64_t i = 0; i < piece.columns; ++i) {
        if (g > 0 && math::holds(S(out[i]), S(slice_value[i]))) continue;
        out[i] = slice_value[i];
        if (index) index[i] = g + int64_t(slice_index[i]);
      }
    }
  });
}

// The largest of at least a step of values, or NaN if one of them is.
template <class T>
TPO_INLINE Acc<T> largest(const T* x, int64_t n) {
  Step<Acc<T>> top(-INFINITY);
  Vec<Acc<T>> is_nan(0);
  for_each_whole_step<T>(n, [&](int64_t i, Whole whole) TPO_LAMBDA {
    const auto step = load_any_order(x + i, whole);
    top = clamp_min(top, step);
    is_nan = is_nan | ((step.lo != step.lo) | (step.hi != step.hi));
  });
  return any_lane(Step<Acc<T>>{is_nan, is_nan}) ? NAN : max_lane(top);
}

// Where a value that is among them first stands.
template <class T>
TPO_INLINE int64_t first_place(const T* x, int64_t n, Acc<T> value) {
  using S = Acc<T>;
  using V = Step<S>;
  if (value != value) return std::find_if(x, x + n, [](S v) { return v != v; }) - x;
  // Counted from the end, the first is the largest.
  V from_end(0);
  for_each_whole_step<T>(n, [&](int64_t i, Whole) TPO_LAMBDA {
    const V matches = load_step(x + i) == V(value);
    from_end = clamp_min(from_end, (V(n - i) - lane_numbers<S>()) & matches);
  });
  return n - int64_t(max_lane(from_end));
}

// Finds the block that holds a dense pool's maximum, and only in that block its place.
template <class T>
__attribute__((flatten)) void pool_along(const MaxoutJob& job) {
  const int64_t groups = job.pools.groups, block = min(groups, int64_t{1024});
  parallel(job.pools.rows, groups, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* x = static_cast<const T*>(job.x) + row * groups;
      T& out = static_cast<T*>(job.out)[row];
      Acc<T> best = largest(x, block);
      int64_t member = 0;
      for (int64_t next = block; next < groups; next += block) {
        const int64_t first = min(next, groups - block);
        const Acc<T> top = largest(x + first, block);
        if (math::beats(top, best)) best = top, member = first;
      }
      // Only the first of them tells the sign of a zero.
      if (job.index || best == 0) {
        member += first_place(x + member, block, best);
        out = x[member];
      } else {
        out = T(best);
      }
      if (!job.index) continue;
      if (job.pools.byte_index()) {
        static_cast<uint8_t*>(job.index)[row] = member;
      } else {
        static_cast<int64_t*>(job.index)[row] = member;
      }
    }
  });
}

template <class T>
void pool(const MaxoutJob& job) {
  constexpr int64_t kLongPool = min<int64_t>(2 * kStep<T>, 128 / sizeof(Acc<T>));
  static_assert(kLongPool >= kStep<T>);
  if (job.pools.inner == 1 && job.pools.groups >= kLongPool) return pool_along<T>(job);
  if (!job.pools.byte_index()) return pool_wide<T>(job);
  job.index ? pool_narrow<true, T>(job) : pool_narrow<false, T>(job);
}

}  // namespace tpo::CPU_CAPABILITY
