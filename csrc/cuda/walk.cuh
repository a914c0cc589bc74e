// How a kernel finds the operands of a Map from a position in its index space.
#pragma once

#include "cuda/pack.cuh"
#include "jobs/map.h"

namespace tpo::cuda {

enum class Access : uint8_t {
  Dense,     // element `position`, in the Map's dtype
  Label,     // the same, but float32, int64 or bytes
  Uniform,   // one value throughout
  Periodic,  // element (position / repeat) % period: lined up at the first, middle or last axes
  Strided,   // anything else, which only the kernels of single elements can read
};

struct Source : Operand {
  Access access;
  Divider repeat, period;

  // `count` consecutive positions. The divisions are made once for all of them.
  template <class S, int N, class T>
  __device__ __forceinline__ Pack<S, N> load_periodic(int64_t position, int count) const {
    const T* values = static_cast<const T*>(data);
    auto [turn, phase] = repeat(position);
    int64_t index = period(turn).remainder;
    if (phase + count <= repeat.size) return splat<N>(cast<S>(values[index]));
    if (repeat.size == 1 && index + N <= period.size && is_aligned<N>(values + index)) {
      return cast_pack<S>(load_pack<N>(values + index));
    }
    Pack<S, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack.v[i] = cast<S>(values[index]);
      if (++phase < repeat.size) continue;
      phase = 0;
      if (++index == period.size) index = 0;
    }
    return pack;
  }

  template <class S, int N>
  __device__ __forceinline__ Pack<S, N> load_label(int64_t position, int count) const {
    const auto from = [&](auto* values) {
      return cast_pack<S>(load_some<N>(values + position, count));
    };
    if (dtype == DType::F32) return from(static_cast<const float*>(data));
    if (dtype == DType::U8) return from(static_cast<const uint8_t*>(data));
    return from(static_cast<const int64_t*>(data));
  }
};

struct Target {
  void* data;
  DType dtype;
};

struct Walk {
  int rank;
  int64_t numel;
  bool in_packs;  // whether every operand suits the kernels of packs
  Divider size[kMaxRank];
  Source in[kMaxInputs];
  Target out[kMaxOutputs];

  // Only input `label` may be a Label, and only with `broadcasts` may any be Periodic.
  Walk(const Map& map, int inputs, int label, bool broadcasts);

  template <class S>
  __device__ __forceinline__ S load_one(const Source& source, int64_t position) const {
    if (!source.data) return S(1);
    int64_t offset = 0;
#pragma unroll 1
    for (int d = 0; d < rank - 1; ++d) {
      const auto [rest, index] = size[d](position);
      offset += index * source.stride[d];
      position = rest;
    }
    return load_scalar<S>(source.data, source.dtype, offset + position * source.stride[rank - 1]);
  }
};

}  // namespace tpo::cuda
