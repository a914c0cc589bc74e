// The map loop. A thread takes one pack of consecutive positions.
//
// Each formula has a lean kernel for each of the three narrow dtypes, and a Mixed one for float and
// for double, which looks at each operand's dtype and layout as it runs.
#pragma once

#include <tuple>
#include <utility>

#include "cuda/map/inputs.cuh"
#include "math/primitives.h"

namespace tpo::cuda {

template <class F, class T, int K>
using LeanInput = std::conditional_t<K == F::kLabel, OwnLabel<T>, OwnInput<T, F::kBroadcasts>>;

template <class F, class T, bool Mixed, int K>
using Input = std::conditional_t<
    K == F::kScalar, ScalarInput<T>,
    std::conditional_t<Mixed, AnyInput<Acc<T>, K == F::kLabel>, LeanInput<F, T, K>>>;

template <class F, class S, int N, class... In>
__device__ __forceinline__ void evaluate(const F& formula, Pack<S, N>* out, const In&... in) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const auto result = formula(in.v[i]...);
    if constexpr (F::kOutputs == 1) {
      out[0].v[i] = result;
    } else {
      out[0].v[i] = result.first;
      out[1].v[i] = result.second;
    }
  }
}

template <class T, bool Mixed, class S, int N>
__device__ __forceinline__ void store_output(const Target& target, const Positions& at,
                                             const Pack<S, N>& values) {
  const auto store_as = [&](auto type) {
    using To = typename decltype(type)::type;
    Packed<To, N>(cast_pack<Acc<To>>(values))
        .store_some(static_cast<To*>(target.data) + at.first, at.count);
  };
  if (!target.data) return;
  if constexpr (Mixed) {
    Types::visit_floating(target.dtype, store_as);
  } else {
    store_as(Type<T>{});
  }
}

template <class F, class T, bool Mixed, int... K>
__device__ __forceinline__ auto apply_inputs(const F& formula, const Walk& walk, Positions at,
                                             int summed, std::integer_sequence<int, K...>) {
  using Values = Pack<Acc<T>, kPack<T>>;
  if ((Mixed || F::kBroadcasts) && walk.has_strided) {
    at.cursor = walk.locate(at.first);
    at.in_one_row = at.cursor.column + at.count <= walk.size[0].size;
  }
  std::tuple<Input<F, T, Mixed, K>...> inputs;
  (std::get<K>(inputs).start(walk, walk.in[K], at), ...);
  // Last first: that is the one that tends to be broadcast, and to need a load of its own.
  Values in[F::kInputs];
  constexpr int kLast = F::kInputs - 1;
  ((in[kLast - K] = std::get<kLast - K>(inputs).finish(walk, walk.in[kLast - K], at)), ...);

  if constexpr (F::kChecksLabels) {
    bool rejected = false;
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) rejected |= formula.rejects(in[K].v[i]...);
    TPO_DEVICE_CHECK(!rejected, F::bad_label_message());
  }
  Values out[F::kOutputs];
  if constexpr (F::kHasUsualCase) {
    // As constants, the usual options spare each element a branch.
    formula.is_usual() ? evaluate(formula.usual(), out, in[K]...)
                       : evaluate(formula, out, in[K]...);
  } else {
    evaluate(formula, out, in[K]...);
  }

#pragma unroll
  for (int k = 0; k < F::kOutputs; ++k) store_output<T, Mixed>(walk.out[k], at, out[k]);
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    out[0].v[i] = summed == 0 ? out[0].v[i] : out[F::kOutputs - 1].v[i];
  }
  return out[0];
}

// A formula on `count` positions. It stores the outputs that have a target, and returns `summed`.
template <class F, class T, bool Mixed>
__device__ __forceinline__ auto apply(const F& formula, const Walk& walk, int64_t position,
                                      int count, int summed = 0) {
  return apply_inputs<F, T, Mixed>(formula, walk, {position, count}, summed,
                                   std::make_integer_sequence<int, F::kInputs>{});
}

template <class F, class T, bool Mixed>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    map_kernel(const F formula, const __grid_constant__ Walk walk) {
  const int64_t position = global_thread() * kPack<T>;
  if (position >= walk.numel) return;
  apply<F, T, Mixed>(formula, walk, position, min<int64_t>(kPack<T>, walk.numel - position));
}

// Calls body(walk, Type<T>, Mixed as a constant) for the leanest kernel that can serve the Map.
template <class F, class Body>
void choose_kernel(const Map& map, const Body& body) {
  const Walk walk(map, F::kInputs, F::kLabel);
  const bool mixed = walk.has_other_dtype || (walk.has_strided && !F::kBroadcasts);
  Types::visit_floating(map.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    if constexpr (!std::is_same_v<T, double>) {
      if (!mixed) return body(walk, type, std::false_type{});
    }
    body(walk, Type<Acc<T>>{}, std::true_type{});
  });
}

template <class F>
void run(const MapJob<F>& job, Context& context) {
  choose_kernel<F>(job.map, [&](const Walk& walk, auto type, auto mixed) {
    using T = typename decltype(type)::type;
    launch_over(map_kernel<F, T, decltype(mixed)::value>, ceil_div(walk.numel, kPack<T>), context,
                job.formula, walk);
  });
}

}  // namespace tpo::cuda
