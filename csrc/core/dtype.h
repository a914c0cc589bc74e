// Element types, and the few helpers that every kernel needs. Nothing here includes torch, so that
// the CUDA files need none of its headers.
//
// Template parameters follow one convention throughout csrc:
//   T  the type that a tensor's elements are stored as: float, double or one of the two half types
//   S  the scalar type to compute in, Acc<T>: float or double
//   V  the values that a formula computes on: SIMD vectors of S on the CPU, and S itself on CUDA
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define TPO_INLINE __host__ __device__ __forceinline__
// Lets a __host__ __device__ function call a lambda that exists on only one of the two sides.
#define TPO_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define TPO_INLINE inline __attribute__((always_inline))
#define TPO_EITHER_SIDE
#endif

namespace tpo {

// Kernels compute on the first four. Labels may have any; bool is read as U8.
enum class DType : uint8_t { F32, F64, F16, BF16, U8, I8, I16, U16, I32, U32, I64, U64 };

// The accumulator type: what values stored as T are computed and summed in.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Passes a type to a generic lambda, as a value.
template <class T>
struct Type {
  using type = T;
};

// Converts between a DType and a C++ type. Each device brings its own two half types.
template <class Half, class BFloat16>
struct TypeTable {
  template <class T>
  static TPO_INLINE constexpr DType floating_dtype() {
    if (std::is_same_v<T, float>) return DType::F32;
    if (std::is_same_v<T, double>) return DType::F64;
    if (std::is_same_v<T, Half>) return DType::F16;
    return DType::BF16;
  }

  // The DType of one of the four floating types.
  template <class T>
  static constexpr DType of = floating_dtype<T>();

  // Returns f(Type<T>{}), where T is the C++ type of a floating dtype.
  TPO_EITHER_SIDE
  template <class F>
  static TPO_INLINE auto visit_floating(DType dtype, const F& f) {
    if (dtype == DType::F32) return f(Type<float>{});
    if (dtype == DType::F64) return f(Type<double>{});
    if (dtype == DType::F16) return f(Type<Half>{});
    return f(Type<BFloat16>{});
  }

  // The same for any dtype.
  TPO_EITHER_SIDE
  template <class F>
  static TPO_INLINE auto visit(DType dtype, const F& f) {
    if (dtype <= DType::BF16) return visit_floating(dtype, f);
    if (dtype == DType::I64) return f(Type<int64_t>{});
    if (dtype == DType::U8) return f(Type<uint8_t>{});
    if (dtype == DType::I32) return f(Type<int32_t>{});
    if (dtype == DType::I8) return f(Type<int8_t>{});
    if (dtype == DType::I16) return f(Type<int16_t>{});
    if (dtype == DType::U16) return f(Type<uint16_t>{});
    if (dtype == DType::U32) return f(Type<uint32_t>{});
    return f(Type<uint64_t>{});
  }
};

TPO_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

// As std::min and std::max, but by value, which lets device code pass them a constexpr variable.
template <class T>
TPO_INLINE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TPO_INLINE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

}  // namespace tpo
