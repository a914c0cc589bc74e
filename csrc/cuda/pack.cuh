// Packs: the elements that one thread moves with one 128-bit access.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/launch.cuh"

namespace tpo::cuda {

using Types = TypeTable<__half, __nv_bfloat16>;

template <class T>
constexpr int kPack = 16 / sizeof(T);

template <class T, int N = kPack<T>>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T v[N];
};

// torch's build flags turn the half types' own conversions off.
template <class To, class From>
__device__ __forceinline__ To cast(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, __half>) {
    return cast<To>(__half2float(value));
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return cast<To>(__bfloat162float(value));
  } else if constexpr (std::is_same_v<To, __half>) {
    return __float2half_rn(float(value));
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    return __float2bfloat16_rn(float(value));
  } else {
    return To(value);
  }
}

template <class To, class From, int N>
__device__ __forceinline__ Pack<To, N> cast_pack(const Pack<From, N>& from) {
  Pack<To, N> to;
#pragma unroll
  for (int i = 0; i < N; ++i) to.v[i] = cast<To>(from.v[i]);
  return to;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> splat(T value) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.v[i] = value;
  return pack;
}

template <int N, class T>
TPO_INLINE bool is_aligned(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % alignof(Pack<T, N>) == 0;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// Loads `count` elements one by one. Spare lanes repeat the first.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_each(const T* from, int count, int64_t stride = 1) {
  Pack<T, N> pack = splat<N>(from[0]);
#pragma unroll
  for (int i = 1; i < N; ++i) {
    if (i < count) pack.v[i] = from[i * stride];
  }
  return pack;
}

// The same, as one access if it can.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_some(const T* from, int count, int64_t stride = 1) {
  if (stride == 1 && count == N && is_aligned<N>(from)) return load_pack<N>(from);
  return load_each<N>(from, count, stride);
}

// A pack still in its 128 bits. Half types would otherwise be split into a register each as soon
// as they are loaded, which makes every load wait for the one before.
template <class T>
class Packed {
  using Word = std::conditional_t<sizeof(T) == 2, uint32_t, T>;

 public:
  __device__ __forceinline__ void load(const T* from, int count, int64_t stride = 1) {
    if (stride == 1 && count == kPack<T> && is_aligned<kPack<T>>(from)) {
      words_ = *reinterpret_cast<const Pack<Word>*>(from);
    } else {
      const Pack<T> pack = load_each<kPack<T>>(from, count, stride);
      memcpy(&words_, &pack, sizeof(pack));
    }
  }

  __device__ __forceinline__ Pack<Acc<T>, kPack<T>> values() const {
    Pack<T> pack;
    memcpy(static_cast<void*>(&pack), &words_, sizeof(pack));
    return cast_pack<Acc<T>>(pack);
  }

 private:
  Pack<Word> words_;
};

// Stores the first `count` elements, as one access if it can.
template <class T, int N>
__device__ __forceinline__ void store_some(T* to, const Pack<T, N>& pack, int count,
                                           int64_t stride = 1) {
  if (stride == 1 && count == N && is_aligned<N>(to)) return store_pack(to, pack);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i * stride] = pack.v[i];
  }
}

template <class S>
__device__ __forceinline__ S load_scalar(const void* data, DType dtype, int64_t offset) {
  return Types::visit(dtype, [&](auto type) {
    return cast<S>(static_cast<const typename decltype(type)::type*>(data)[offset]);
  });
}

template <class S>
__device__ __forceinline__ S load_floating(const void* data, DType dtype, int64_t offset) {
  return Types::visit_floating(dtype, [&](auto type) {
    return cast<S>(static_cast<const typename decltype(type)::type*>(data)[offset]);
  });
}

template <class S>
__device__ __forceinline__ void store_scalar(void* data, DType dtype, int64_t offset, S value) {
  Types::visit_floating(dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    static_cast<T*>(data)[offset] = cast<T>(value);
  });
}

}  // namespace tpo::cuda
