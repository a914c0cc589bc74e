// The pool maximum and its gradient, with a kernel for each way that pools lie in memory.
#include "cuda/common/stage.cuh"
#include "jobs/maxout.h"
#include "math/maxout.h"

namespace tpo::cuda {
namespace {

template <class T, class Index, int N>
__device__ __forceinline__ void store_winners(const MaxoutJob& job, int64_t at,
                                              const Pack<Acc<T>, N>& best,
                                              const Pack<Index, N>& member) {
  store_pack(static_cast<T*>(job.out) + at, cast_pack<T>(best));
  if (job.index) store_pack(static_cast<Index*>(job.index) + at, member);
}

// A thread takes N pools that lie side by side in a row. With N = 1 it serves any layout.
template <class T, class Index, int N>
__global__ void __launch_bounds__(kThreads) pool_rows(const MaxoutJob job, const Divider inner) {
  using S = Acc<T>;
  const int64_t at = global_thread() * N;
  if (at >= job.pools.rows * inner.size) return;
  const auto [row, column] = inner(at);
  const T* x = static_cast<const T*>(job.x) + row * job.pools.groups * inner.size + column;
  Pack<S, N> best = cast_pack<S>(load_pack<N>(x));
  Pack<Index, N> member = splat<N>(Index(0));
#pragma unroll 3
  for (int64_t g = 1; g < job.pools.groups; ++g) {
    const Pack<S, N> next = cast_pack<S>(load_pack<N>(x + g * inner.size));
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (math::beats(next.v[i], best.v[i])) best.v[i] = next.v[i], member.v[i] = Index(g);
    }
  }
  store_winners<T>(job, at, best, member);
}

// A thread takes one pack that holds whole pools.
template <class T, int Groups>
__global__ void __launch_bounds__(kThreads) pool_neighbours(const MaxoutJob job) {
  using S = Acc<T>;
  constexpr int N = kPack<T> / Groups;
  const int64_t at = global_thread() * N;
  if (at >= job.pools.rows) return;
  const auto x = cast_pack<S>(load_pack<kPack<T>>(static_cast<const T*>(job.x) + at * Groups));
  Pack<S, N> best;
  Pack<uint8_t, N> member;
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    if (i % Groups == 0 || math::beats(x.v[i], best.v[i / Groups])) {
      best.v[i / Groups] = x.v[i];
      member.v[i / Groups] = i % Groups;
    }
  }
  store_winners<T>(job, at, best, member);
}

// A warp takes one dense pool of at least 32.
template <class T, class Index>
__global__ void __launch_bounds__(kThreads) pool_by_warp(const MaxoutJob job) {
  using S = Acc<T>;
  const int64_t row = global_thread() / kWarp;
  if (row >= job.pools.rows) return;
  const T* x = static_cast<const T*>(job.x) + row * job.pools.groups;
  int64_t member = threadIdx.x % kWarp;
  S best = cast<S>(load(x + member));
#pragma unroll 4
  for (int64_t g = member + kWarp; g < job.pools.groups; g += kWarp) {
    const S next = cast<S>(load(x + g));
    if (math::beats(next, best)) best = next, member = g;
  }
  for (int mask = 1; mask < kWarp; mask *= 2) {
    const S other = __shfl_xor_sync(0xffffffffu, best, mask);
    const int64_t other_member = __shfl_xor_sync(0xffffffffu, member, mask);
    if (other_member < member ? !math::beats(best, other) : math::beats(other, best)) {
      best = other;
      member = other_member;
    }
  }
  if (threadIdx.x % kWarp == 0) store_winners<T>(job, row, splat<1>(best), splat<1>(Index(member)));
}

// Short rows of pools, as on the innermost axis, pass through a block's tile in shared memory.
struct PoolTiles {
  static constexpr int kBytes = 16 << 10;

  Divider inner;
  int groups, rows;  // a multiple of 16 rows keeps every tile aligned, or 0 if they do not fit

  PoolTiles(const Pools& pools, int item)
      : inner(pools.inner),
        groups(pools.groups),
        rows(pools.byte_index() ? kBytes / item / (pools.groups * pools.inner) / 16 * 16 : 0) {}

  // Of this block, on the narrow side.
  __device__ __forceinline__ int64_t first() const { return blockIdx.x * (rows * inner.size); }
  __device__ __forceinline__ int count(const Pools& pools) const {
    return min(rows * inner.size, pools.rows * inner.size - first());
  }

  // Where a pool starts in the tile.
  __device__ __forceinline__ int start(int pool) const {
    const auto [row, column] = inner.narrow(pool);
    return row * (groups * int(inner.size)) + column;
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads) pool_tiles(const MaxoutJob job, const PoolTiles tiles) {
  using S = Acc<T>;
  __shared__ uint4 memory[PoolTiles::kBytes / 16];
  T* const tile = reinterpret_cast<T*>(memory);
  const int count = tiles.count(job.pools), inner = tiles.inner.size;
  start_loading(tile, static_cast<const T*>(job.x) + tiles.first() * tiles.groups,
                Runs::one(count * tiles.groups));
  finish_loading();
#pragma unroll 1
  for (int pool = threadIdx.x; pool < count; pool += kThreads) {
    const T* x = tile + tiles.start(pool);
    S best = cast<S>(*x);
    int member = 0;
#pragma unroll 2
    for (int g = 1; g < tiles.groups; ++g) {
      const S next = cast<S>(*(x += inner));
      if (math::beats(next, best)) best = next, member = g;
    }
    store_winners<T>(job, tiles.first() + pool, splat<1>(best), splat<1>(uint8_t(member)));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    unpool_tiles(const MaxoutGradJob job, const PoolTiles tiles) {
  __shared__ uint4 memory[PoolTiles::kBytes / 16];
  T* const tile = reinterpret_cast<T*>(memory);
#pragma unroll
  for (int i = 0; i < PoolTiles::kBytes / 16; i += kThreads) memory[i + threadIdx.x] = {};
  __syncthreads();
  const int count = tiles.count(job.pools), inner = tiles.inner.size;
  const T* const grad = static_cast<const T*>(job.grad) + tiles.first();
  const uint8_t* const index = static_cast<const uint8_t*>(job.index) + tiles.first();
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kInFlight * kThreads) {
    T values[kInFlight];
    int members[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int pool = min(first + k * kThreads, count - 1);
      values[k] = load(grad + pool), members[k] = load(index + pool);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int pool = first + k * kThreads;
      if (pool < count && members[k] < tiles.groups) {
        tile[tiles.start(pool) + members[k] * inner] = values[k];
      }
    }
  }
  store_tile(static_cast<T*>(job.grad_x) + tiles.first() * tiles.groups, tile,
             Runs::one(count * tiles.groups));
}

// The reverse of pool_rows, for whole packs.
template <class T>
__global__ void __launch_bounds__(kThreads)
    unpool_rows(const MaxoutGradJob job, const Divider inner) {
  constexpr int N = kPack<T>;
  const int64_t at = global_thread() * N;
  if (at >= job.pools.rows * inner.size) return;
  const auto [row, column] = inner(at);
  const auto grad = load_pack<N>(static_cast<const T*>(job.grad) + at);
  const auto member = load_pack<N>(static_cast<const uint8_t*>(job.index) + at);
  T* to = static_cast<T*>(job.grad_x) + row * job.pools.groups * inner.size + column;
  for (int g = 0; g < job.pools.groups; ++g) {
    Pack<T> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values.v[i] = member.v[i] == g ? grad.v[i] : cast<T>(0.f);
    // In this loop nvcc splits a plain store of a pack into scalars, so ask for the instruction.
    uint4 bits;
    memcpy(&bits, &values, sizeof(bits));
    TPO_NOTE_ACCESS(to + g * inner.size, sizeof(bits));
    __stwb(reinterpret_cast<uint4*>(to + g * inner.size), bits);
  }
}

// Any layout: a thread writes one pack of the wide side, counting its way through the pools.
template <class T, class Index>
__global__ void __launch_bounds__(kThreads)
    unpool_any(const MaxoutGradJob job, const Divider groups, const Divider inner) {
  const int64_t position = global_thread() * kPack<T>;
  const int64_t numel = job.pools.rows * groups.size * inner.size;
  if (position >= numel) return;
  const int count = min<int64_t>(kPack<T>, numel - position);
  auto [channel, column] = inner(position);
  auto [row, member] = groups(channel);
  int64_t row_start = row * inner.size;
  Pack<T> values = {};
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    if (i >= count) continue;
    const T grad = load(static_cast<const T*>(job.grad) + row_start + column);
    const bool won = load(static_cast<const Index*>(job.index) + row_start + column) == member;
    values.v[i] = won ? grad : cast<T>(0.f);
    if (++column < inner.size) continue;
    column = 0;
    if (++member == groups.size) member = 0, row_start += inner.size;
  }
  same_bits<Packed<T>>(values).store_some(static_cast<T*>(job.grad_x) + position, count);
}

template <class T, int Groups = 2>
bool try_neighbours(const MaxoutJob& job, Context& context) {
  if constexpr (Groups > kPack<T>) {
    return false;
  } else {
    if (job.pools.groups != Groups) return try_neighbours<T, 2 * Groups>(job, context);
    const int64_t numel = job.pools.rows * Groups;
    if (job.pools.inner != 1 || numel % kPack<T> != 0) return false;
    launch_over(pool_neighbours<T, Groups>, numel / kPack<T>, context, job);
    return true;
  }
}

}  // namespace

// The results are fresh allocations, and so always aligned.
template <>
void run(const MaxoutJob& job, Context& context) {
  Types::visit_floating(job.pools.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Pools& pools = job.pools;
    const int64_t outputs = pools.rows * pools.inner;
    const Divider inner(pools.inner);
    const bool bytes = pools.byte_index();
    const bool packs = bytes && is_aligned<kPack<T>>(static_cast<const T*>(job.x));
    if (packs && pools.inner % kPack<T> == 0) {
      launch_over(pool_rows<T, uint8_t, kPack<T>>, outputs / kPack<T>, context, job, inner);
    } else if (pools.inner == 1 && pools.groups >= kWarp) {
      launch_over(bytes ? pool_by_warp<T, uint8_t> : pool_by_warp<T, int64_t>, outputs * kWarp,
                  context, job);
    } else if (packs && try_neighbours<T>(job, context)) {
      return;
    } else if (const PoolTiles tiles(pools, sizeof(T)); tiles.rows > 0) {
      launch(pool_tiles<T>, ceil_div(pools.rows, tiles.rows), context, job, tiles);
    } else {
      launch_over(bytes ? pool_rows<T, uint8_t, 1> : pool_rows<T, int64_t, 1>, outputs, context,
                  job, inner);
    }
  });
}

template <>
void run(const MaxoutGradJob& job, Context& context) {
  Types::visit_floating(job.pools.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    constexpr int N = kPack<T>;
    const Pools& pools = job.pools;
    const int64_t outputs = pools.rows * pools.inner;
    const Divider inner(pools.inner);
    if (pools.byte_index() && pools.inner % N == 0 &&
        is_aligned<N>(static_cast<const T*>(job.grad)) &&
        is_aligned<N>(static_cast<const uint8_t*>(job.index))) {
      launch_over(unpool_rows<T>, outputs / N, context, job, inner);
    } else if (const PoolTiles tiles(pools, sizeof(T)); tiles.rows > 0) {
      launch(unpool_tiles<T>, ceil_div(pools.rows, tiles.rows), context, job, tiles);
    } else {
      launch_over(pools.byte_index() ? unpool_any<T, uint8_t> : unpool_any<T, int64_t>,
                  ceil_div(outputs * pools.groups, N), context, job, Divider(pools.groups), inner);
    }
  });
}

}  // namespace tpo::cuda
