// The pool maximum and its gradient. A vector holds one member of several pools.
#include "jobs/maxout.h"
#include "cpu/convert.h"
#include "math/maxout.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
struct Winner {
  Vec<S> value, index;

  TPO_INLINE void challenge(const Vec<S>& challenger, const Vec<S>& challenger_index) {
    const Vec<S> wins = math::beats(challenger, value);
    value = math::where(wins, challenger, value);
    index = math::where(wins, challenger_index, index);
  }
};

// Writes the winners of n pools of at most 256. member(g, i, count) loads member g of a step.
template <class T, class Member>
TPO_INLINE void pool_steps(int64_t n, int groups, T* out, Acc<T>* index, const Member& member) {
  using V = Vec<Acc<T>>;
  for_each_step<T>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
    const auto first = member(0, i, count);
    Winner<Acc<T>> lo{first.lo, V(0)}, hi{first.hi, V(0)};
    V position(0);
    for (int g = 1; g < groups; ++g) {
      const auto next = member(g, i, count);
      position = position + V(1);
      lo.challenge(next.lo, position);
      hi.challenge(next.hi, position);
    }
    store_step(out + i, {lo.value, hi.value}, count);
    store_step(index + i, {lo.index, hi.index});
  });
}

// One vector of pools whose Groups members lie side by side, as a knockout between neighbours.
template <int Groups, class T>
TPO_INLINE Winner<Acc<T>> pool_neighbours(const T* x) {
  using V = Vec<Acc<T>>;
  if constexpr (Groups == 2) {
    const auto step = load_step(x);
    const auto [even, odd] = at::vec::deinterleave2(step.lo, step.hi);
    Winner<Acc<T>> winner{even, V(0)};
    winner.challenge(odd, V(1));
    return winner;
  } else {
    const auto a = pool_neighbours<Groups / 2>(x);
    const auto b = pool_neighbours<Groups / 2>(x + Groups / 2 * kLanes<T>);
    const auto [even, odd] = at::vec::deinterleave2(a.value, b.value);
    const auto [even_index, odd_index] = at::vec::deinterleave2(a.index, b.index);
    Winner<Acc<T>> winner{even, even_index};
    winner.challenge(odd, odd_index + V(Groups / 2));
    return winner;
  }
}

// The reverse: writes Groups vectors with each gradient at its index and zeros elsewhere.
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

// Calls body with the pool size as a constant if the two functions above cover the layout.
template <class Body>
TPO_INLINE void if_neighbours(const Pools& pools, const Body& body) {
  if (pools.inner != 1) return;
  if (pools.groups == 2) body(std::integral_constant<int, 2>{});
  if (pools.groups == 4) body(std::integral_constant<int, 4>{});
}

// Runs body(row, column, rows, columns) over pieces of the narrow side: part of one long row, or
// several short rows whose wide side fits a tile.
template <class Body>
void for_each_piece(const Pools& pools, bool long_rows, const Body& body) {
  const int64_t columns = lesser(pools.inner, kTile), per_row = ceil_div(pools.inner, columns);
  int64_t rows = long_rows ? 1 : kTile / (pools.groups * pools.inner);
  if (rows > 32) rows -= rows % 32;
  parallel(ceil_div(pools.rows, rows) * per_row, rows * columns * pools.groups,
           [&](int64_t begin, int64_t end) {
             for (int64_t piece = begin; piece < end; ++piece) {
               const int64_t row = (per_row == 1 ? piece : piece / per_row) * rows;
               const int64_t column = per_row == 1 ? 0 : piece % per_row * columns;
               body(row, column, lesser(rows, pools.rows - row),
                    lesser(columns, pools.inner - column));
             }
           });
}

template <class T>
bool has_long_rows(const Pools& pools) {
  return pools.inner >= kStep<T> || pools.groups * pools.inner > kTile;
}

template <class T>
__attribute__((flatten)) void pool_row(const T* x, int groups, int64_t stride, int64_t n, T* out,
                                       Acc<T>* index) {
  for (int64_t at = 0, length = n < kStep<T> ? n : n - n % kStep<T>;;) {
    pool_steps(length, groups, out + at, index + at, [&](int g, int64_t i, auto count) TPO_LAMBDA {
      return load_step(x + g * stride + at + i, count);
    });
    if (at + length == n) return;
    // The tail is a whole step that overlaps the one before.
    length = kStep<T>;
    at = n - length;
  }
}

// Short rows: the members of a step are gathered from `starts`, the offset of each pool.
template <class T>
__attribute__((flatten)) void pool_gathered(const T* x, const Pools& pools, int64_t n,
                                            const at::vec::int_same_size_t<Acc<T>>* starts, T* out,
                                            Acc<T>* index) {
  using S = Acc<T>;
  using Offsets = Vec<at::vec::int_same_size_t<S>>;
  Buffer<S> widened;
  const S* values = widened.data;
  if constexpr (std::is_same_v<T, S>) {
    values = x;
  } else {
    convert(widened.data, x, n * pools.groups);
  }
  const Offsets last(starts[n - 1]);
  const int64_t inner = pools.inner;
  pool_steps(n, pools.groups, out, index, [&](int g, int64_t i, auto count) TPO_LAMBDA {
    Offsets lo = Offsets::loadu(starts + i), hi = Offsets::loadu(starts + i + kLanes<T>);
    if constexpr (!std::is_same_v<decltype(count), Whole>) {
      lo = at::vec::minimum(lo, last);
      hi = at::vec::minimum(hi, last);
    }
    return Step<S>{at::vec::gather<sizeof(S)>(values + g * inner, lo),
                   at::vec::gather<sizeof(S)>(values + g * inner, hi)};
  });
}

// The offset of each pool within a piece of short rows.
template <class T>
struct PoolStarts {
  at::vec::int_same_size_t<Acc<T>> data[kTile + kStep<T>];

  explicit PoolStarts(const Pools& pools) {
    if (has_long_rows<T>(pools)) return;
    const int64_t n = lesser(pools.rows * pools.inner, kTile / pools.groups) + kStep<T>;
    for (int64_t i = 0, start = 0, column = 0; i < n; ++i) {
      data[i] = start + column;
      if (++column == pools.inner) column = 0, start += pools.groups * pools.inner;
    }
  }
};

template <class T>
void pool_narrow(const MaxoutJob& job) {
  using S = Acc<T>;
  const Pools& pools = job.pools;
  const bool long_rows = has_long_rows<T>(pools);
  const PoolStarts<T> starts(pools);
  for_each_piece(pools, long_rows, [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const int64_t at = row * pools.inner + column, n = rows * columns;
    const T* x = static_cast<const T*>(job.x) + row * pools.groups * pools.inner + column;
    T* out = static_cast<T*>(job.out) + at;
    alignas(64) S index[kTile + kStep<T>];
    int64_t done = 0;
    if_neighbours(pools, [&](auto groups) TPO_LAMBDA {
      for (; done + kStep<T> <= n; done += kStep<T>) {
        const auto lo = pool_neighbours<groups()>(x + done * groups());
        const auto hi = pool_neighbours<groups()>(x + (done + kLanes<T>)*groups());
        store_step(out + done, {lo.value, hi.value});
        store_step(index + done, {lo.index, hi.index});
      }
    });
    if (long_rows) {
      pool_row(x, pools.groups, pools.inner, n, out, index);
    } else if (done < n) {
      pool_gathered(x + done * pools.groups, pools, n - done, starts.data, out + done,
                    index + done);
    }
    if (uint8_t* __restrict bytes = static_cast<uint8_t*>(job.index)) {
      for (int64_t i = 0; i < n; ++i) bytes[at + i] = uint8_t(int32_t(index[i]));
    }
  });
}

// Pools of more than 256 are cut into slices of 256, whose winners meet in scalar code.
template <class T>
void pool_wide(const MaxoutJob& job) {
  using S = Acc<T>;
  const Pools& pools = job.pools;
  // A dense pool is read as rows of one step, so that its lanes hold different members.
  const int64_t fold = pools.inner == 1 ? kStep<T> : 1;
  for_each_piece(pools, true, [&](int64_t row, int64_t column, int64_t, int64_t n) {
    const T* x = static_cast<const T*>(job.x) + row * pools.groups * pools.inner + column;
    T* out = static_cast<T*>(job.out) + row * pools.inner + column;
    int64_t best[kTile];
    T slice_value[kTile];
    alignas(64) S slice_index[kTile + kStep<T>];
    const auto offer = [&](int64_t i, T value, int64_t g) {
      const bool wins =
          g < best[i] ? !math::beats(S(out[i]), S(value)) : math::beats(S(value), S(out[i]));
      if (wins) out[i] = value, best[i] = g;
    };
    std::copy_n(x, n, out);
    std::fill_n(best, n, 0);
    int64_t g = 0;
    while (const int64_t slice = lesser((pools.groups - g) / fold, Pools::kMaxByteGroups)) {
      pool_row(x + g * pools.inner, slice, fold * pools.inner, fold * n, slice_value, slice_index);
      for (int64_t i = 0; i < fold * n; ++i) {
        const int64_t member = g + int64_t(slice_index[i]) * fold;
        fold == 1 ? offer(i, slice_value[i], member) : offer(0, slice_value[i], member + i);
      }
      g += slice * fold;
    }
    for (; g < pools.groups; ++g) offer(0, x[g], g);
    if (job.index) {
      std::copy_n(best, n, static_cast<int64_t*>(job.index) + row * pools.inner + column);
    }
  });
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

template <class T>
void unpool(const MaxoutGradJob& job) {
  using S = Acc<T>;
  const Pools& pools = job.pools;
  const bool long_rows = has_long_rows<T>(pools) || !pools.byte_index();
  const PoolStarts<T> starts(pools);
  for_each_piece(pools, long_rows, [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const int64_t groups = pools.groups, inner = pools.inner;
    const int64_t at = row * inner + column, n = rows * columns;
    const T* grad = static_cast<const T*>(job.grad) + at;
    T* to = static_cast<T*>(job.grad_x) + row * groups * inner + column;
    if (!pools.byte_index()) {
      const int64_t* index = static_cast<const int64_t*>(job.index) + at;
      if (n == inner) std::fill_n(to, groups * n, T(0));
      for (int64_t g = 0; n < inner && g < groups; ++g) std::fill_n(to + g * inner, n, T(0));
      for (int64_t i = 0; i < n; ++i) {
        if (index[i] >= 0 && index[i] < groups) to[index[i] * inner + i] = grad[i];
      }
      return;
    }
    const uint8_t* index = static_cast<const uint8_t*>(job.index) + at;
    if (long_rows) {
      for (int64_t g = 0; g < groups; ++g) spread_row(to + g * inner, grad, index, g, n);
      return;
    }
    int64_t done = 0;
    if_neighbours(pools, [&](auto size) TPO_LAMBDA {
      alignas(64) S members[kTile];
      convert(members, index, n);
      for (; done + kStep<T> <= n; done += kStep<T>) {
        const auto step = load_step(grad + done), member = load_step(members + done);
        spread_neighbours<size()>(to + done * size(), step.lo, member.lo);
        spread_neighbours<size()>(to + (done + kLanes<T>)*size(), step.hi, member.hi);
      }
    });
    // The piece fits the first-level cache, so clearing it first costs no memory traffic.
    std::memset(static_cast<void*>(to + done * groups), 0, (n - done) * groups * sizeof(T));
    for (int64_t i = done; i < n; ++i) {
      if (index[i] < groups) to[starts.data[i] + index[i] * inner] = grad[i];
    }
  });
}

}  // namespace

template <>
void run(const MaxoutJob& job, Context&) {
  Types::visit_floating(job.pools.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    job.pools.byte_index() ? pool_narrow<T>(job) : pool_wide<T>(job);
  });
}

template <>
void run(const MaxoutGradJob& job, Context&) {
  Types::visit_floating(job.pools.dtype,
                        [&](auto type) { unpool<typename decltype(type)::type>(job); });
}

}  // namespace tpo::CPU_CAPABILITY
