// Element types, named without torch's headers so that the CUDA files need none.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define TPO_INLINE __host__ __device__ __forceinline__
// Lets a function for both sides call a lambda of only one.
#define TPO_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define TPO_INLINE inline __attribute__((always_inline))
#define TPO_EITHER_SIDE
#endif

namespace tpo {

// Kernels compute on the first four. Labels may have any; bool is read as U8.
enum class DType : uint8_t { F32, F64, F16, BF16, U8, I8, I16, U16, I32, U32, I64, U64 };

// The type that values stored as T are computed and summed in.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
struct Type {
  using type = T;
};

// Each device brings its own two half types.
template <class Half, class BFloat16>
struct TypeTable {
  template <class T>
  static constexpr DType of = std::is_same_v<T, float>    ? DType::F32
                              : std::is_same_v<T, double> ? DType::F64
                              : std::is_same_v<T, Half>   ? DType::F16
                                                          : DType::BF16;

  TPO_EITHER_SIDE
  template <class F>
  static TPO_INLINE auto visit_floating(DType dtype, const F& f) {
    if (dtype == DType::F32) return f(Type<float>{});
    if (dtype == DType::F64) return f(Type<double>{});
    if (dtype == DType::F16) return f(Type<Half>{});
    return f(Type<BFloat16>{});
  }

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
