// Packs: the elements that one thread moves with one 128-bit access.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/common/launch.cuh"

// Every access to global memory passes here. The emulation defines it, to count sectors.
#ifndef TPO_NOTE_ACCESS
#define TPO_NOTE_ACCESS(address, bytes)
#endif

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

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <class T>
__device__ __forceinline__ T load(const T* from) {
  TPO_NOTE_ACCESS(from, sizeof(T));
  return *from;
}

template <class T>
__device__ __forceinline__ void store(T* to, const T& value) {
  TPO_NOTE_ACCESS(to, sizeof(T));
  *to = value;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  return load(reinterpret_cast<const Pack<T, N>*>(from));
}

template <class T, int N>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  store(reinterpret_cast<Pack<T, N>*>(to), pack);
}

// Fills a pack from value_of(i) in a loop that stays rolled, for code that seldom runs. Lanes from
// `count` on repeat the last.
template <class S, int N, class ValueOf>
__device__ __forceinline__ Pack<S, N> fill_slowly(int count, ValueOf&& value_of) {
  Pack<S, N> pack = splat<N>(S(0));
#pragma unroll 1
  for (int i = 0; i < N; ++i) {
    const S value = i < count ? value_of(i) : pack.v[N - 1];
    // Shifting keeps the indices constant, and so the pack in registers.
#pragma unroll
    for (int k = 1; k < N; ++k) pack.v[k - 1] = pack.v[k];
    pack.v[N - 1] = value;
  }
  return pack;
}

// N elements as they lie in memory, in 32-bit words. Left to itself, nvcc gives each half-precision
// element a register as soon as it is loaded, which makes every load wait for the one before.
template <class T, int N = kPack<T>>
struct Packed {
  static constexpr int kWords = N * sizeof(T) / 4;
  using Words = Pack<uint32_t, kWords>;
  using S = Acc<T>;

  Words words;

  Packed() = default;

  __device__ __forceinline__ explicit Packed(const Pack<S, N>& values) {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const float low = values.v[2 * i], high = values.v[2 * i + 1];
        words.v[i] = std::is_same_v<T, __half>
                         ? same_bits<uint32_t>(__floats2half2_rn(low, high))
                         : same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
      }
    } else {
      words = same_bits<Words>(values);
    }
  }

  __device__ __forceinline__ Pack<S, N> values() const {
    if constexpr (sizeof(T) == 2) {
      Pack<float, N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const uint32_t word = words.v[i / 2];
        values.v[i] = std::is_same_v<T, __half>
                          ? cast<float>(same_bits<Pack<__half, 2>>(word).v[i % 2])
                          : same_bits<float>(i % 2 ? word & 0xffff0000u : word << 16);
      }
      return values;
    } else {
      return same_bits<Pack<S, N>>(words);
    }
  }

  __device__ __forceinline__ void load_whole(const T* from) {
    words = load(reinterpret_cast<const Words*>(from));
  }

  // One by one, from address_of(i), called in order.
  template <class AddressOf>
  __device__ __forceinline__ void load_each(AddressOf&& address_of) {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
    using Register = std::conditional_t<sizeof(T) == 2, uint32_t, T>;
    Pack<Register, N> each;
#pragma unroll
    for (int i = 0; i < N; ++i) each.v[i] = load(reinterpret_cast<const Bits*>(address_of(i)));
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) words.v[i] = each.v[2 * i] | each.v[2 * i + 1] << 16;
    } else {
      words = same_bits<Words>(each);
    }
  }

  // The first `count` elements, as one access if it can. Spare lanes repeat the last.
  __device__ __forceinline__ void load_some(const T* from, int count) {
    if (count == N && is_aligned<N>(from)) return load_whole(from);
    load_each([&](int i) { return from + min(i, count - 1); });
  }

  __device__ __forceinline__ void store_whole(T* to) const {
    store(reinterpret_cast<Words*>(to), words);
  }

  __device__ __forceinline__ void store_some(T* to, int count) const {
    if (count == N && is_aligned<N>(to)) return store_whole(to);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= count) continue;
      if constexpr (sizeof(T) == 2) {
        store(reinterpret_cast<uint16_t*>(to) + i, uint16_t(words.v[i / 2] >> i % 2 * 16));
      } else {
        store(to + i, same_bits<Pack<T, N>>(words).v[i]);
      }
    }
  }
};

template <class S>
__device__ __forceinline__ S load_scalar(const void* data, DType dtype, int64_t offset) {
  return Types::visit(dtype, [&](auto type) {
    return cast<S>(load(static_cast<const typename decltype(type)::type*>(data) + offset));
  });
}

template <class S>
__device__ __forceinline__ S load_floating(const void* data, DType dtype, int64_t offset) {
  return Types::visit_floating(dtype, [&](auto type) {
    return cast<S>(load(static_cast<const typename decltype(type)::type*>(data) + offset));
  });
}

template <class S>
__device__ __forceinline__ void store_scalar(void* data, DType dtype, int64_t offset, S value) {
  Types::visit_floating(dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    store(static_cast<T*>(data) + offset, cast<T>(value));
  });
}

}  // namespace tpo::cuda
