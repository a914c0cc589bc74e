// The map loop. A thread takes one pack of consecutive positions, or, where strides or dtypes rule
// packs out, one position.
#pragma once

#include <utility>

#include "cuda/walk.cuh"
#include "math/primitives.h"

namespace tpo::cuda {

// A formula on `count` positions. It stores the outputs that have a target, and returns `summed`.
template <class F, class T, int N, size_t... K>
__device__ __forceinline__ Pack<Acc<T>, N> apply_inputs(const F& formula, const Walk& walk,
                                                        int64_t position, int count, int summed,
                                                        std::index_sequence<K...>) {
  using S = Acc<T>;
  Pack<S, N> in[F::kInputs];
  if constexpr (N == 1) {
#pragma unroll
    for (int k = 0; k < F::kInputs; ++k) in[k].v[0] = walk.load_one<S>(walk.in[k], position);
  } else {
    // All dense loads start before any is converted, so that they are in flight together.
    Packed<T> dense[F::kInputs];
#pragma unroll
    for (int k = 0; k < F::kInputs; ++k) {
      if (walk.in[k].access != Access::Dense) continue;
      dense[k].load(static_cast<const T*>(walk.in[k].data) + position, count);
    }
#pragma unroll
    for (int k = 0; k < F::kInputs; ++k) {
      const Source& source = walk.in[k];
      if (source.access == Access::Dense) {
        in[k] = dense[k].values();
      } else if (k == F::kLabel && source.access == Access::Label) {
        in[k] = source.load_label<S, N>(position, count);
      } else if (F::kBroadcasts && source.access == Access::Periodic) {
        in[k] = source.dtype == DType::F32 ? source.load_periodic<S, N, float>(position, count)
                                           : source.load_periodic<S, N, T>(position, count);
      } else {
        in[k] = splat<N>(source.data ? load_floating<S>(source.data, source.dtype, 0) : S(1));
      }
    }
  }

  Pack<S, N> out[F::kOutputs];
  [[maybe_unused]] bool rejected = false;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (F::kChecksLabels) rejected |= formula.rejects(in[K].v[i]...);
    const auto result = formula(in[K].v[i]...);
    if constexpr (F::kOutputs == 1) {
      out[0].v[i] = result;
    } else {
      out[0].v[i] = result.first;
      out[1].v[i] = result.second;
    }
  }
  if constexpr (F::kChecksLabels) {
    TPO_DEVICE_CHECK(!rejected, F::bad_label_message());
  }

#pragma unroll
  for (int k = 0; k < F::kOutputs; ++k) {
    const Target& target = walk.out[k];
    if (!target.data) continue;
    if constexpr (N == 1) {
      store_scalar(target.data, target.dtype, position, out[k].v[0]);
    } else {
      store_some(static_cast<T*>(target.data) + position, cast_pack<T>(out[k]), count);
    }
  }
#pragma unroll
  for (int i = 0; i < N; ++i) out[0].v[i] = summed == 0 ? out[0].v[i] : out[F::kOutputs - 1].v[i];
  return out[0];
}

template <class F, class T, int N>
__device__ __forceinline__ Pack<Acc<T>, N> apply(const F& formula, const Walk& walk,
                                                 int64_t position, int count, int summed = 0) {
  return apply_inputs<F, T, N>(formula, walk, position, count, summed,
                               std::make_index_sequence<F::kInputs>{});
}

template <class F, class T, int N>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks)
    map_kernel(const F formula, const __grid_constant__ Walk walk) {
  const int64_t position = global_thread() * N;
  if (position >= walk.numel) return;
  apply<F, T, N>(formula, walk, position, lesser<int64_t>(N, walk.numel - position));
}

// Calls body(walk, Type<T>, N as a constant) with the widest kernel that can serve the Map.
template <class F, class Body>
void choose_kernel(const Map& map, const Body& body) {
  const Walk walk(map, F::kInputs, F::kLabel, F::kBroadcasts);
  Types::visit_floating(map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    if (walk.in_packs) {
      body(walk, type, std::integral_constant<int, kPack<T>>{});
    } else {
      body(walk, Type<Acc<T>>{}, std::integral_constant<int, 1>{});
    }
  });
}

template <class F>
void run(const MapJob<F>& job, Context& context) {
  choose_kernel<F>(job.map, [&](const Walk& walk, auto type, auto pack) {
    constexpr int N = decltype(pack)::value;
    launch_over(map_kernel<F, typename decltype(type)::type, N>, ceil_div(walk.numel, N), context,
                job.formula, walk);
  });
}

}  // namespace tpo::cuda
