// Copies between tensors of any dtype and strides and dense buffers. A kernel that gathers its
// inputs and scatters its outputs this way is compiled once, and not for each dtype and layout.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

// Copies n contiguous elements. memcpy would cost a call for a short run, and for a long one would
// bypass the cache that a fresh page has just been cleared into.
template <class T>
TPO_INLINE void copy_run(T* to, const T* from, int64_t n) {
  constexpr int64_t width = Vec<T>::size();
  if (n < width) {
    std::copy_n(from, n, to);
    return;
  }
  for (int64_t i = 0; i + width < n; i += width) Vec<T>::loadu(from + i).store(to + i);
  Vec<T>::loadu(from + n - width).store(to + n - width);
}

// Converts n contiguous elements. A fast path that does not apply falls through to the last loop.
template <class To, class From>
TPO_INLINE void convert(To* __restrict to, const From* __restrict from, int64_t n) {
  constexpr bool widens = std::is_same_v<To, float> && c10::is_reduced_floating_point_v<From>;
  constexpr bool narrows = std::is_same_v<From, float> && c10::is_reduced_floating_point_v<To>;
  if constexpr (std::is_same_v<To, From>) {
    return copy_run(to, from, n);
  } else if constexpr (widens || narrows) {
    const auto step = [&](int64_t i, Whole) TPO_LAMBDA { store_step(to + i, load_step(from + i)); };
    if (n >= kStep<float>) return for_each_whole_step<float>(n, step);
  } else if constexpr (std::is_same_v<From, int64_t>) {
    // Only AVX-512 converts vectors of int64, but labels nearly always fit int32.
    // Adding 2^31 leaves the high 32 bits clear exactly when a value fits.
    constexpr uint64_t kInt32Bias = uint64_t{1} << 31;
    uint64_t biased_bits = 0;
    for (int64_t k = 0; k < n; ++k) {
      to[k] = To(int32_t(from[k]));
      biased_bits |= uint64_t(from[k]) + kInt32Bias;
    }
    const bool all_fit = (biased_bits >> 32) == 0;
    if (all_fit) return;
  }
  for (int64_t i = 0; i < n; ++i) to[i] = static_cast<To>(from[i]);
}

// Stores whole vectors, so it may write up to one vector past the end.
template <class T>
TPO_INLINE void fill_padded(T* to, T value, int64_t n) {
  const Vec<T> values(value);
  for (int64_t i = 0; i < n; i += Vec<T>::size()) values.store(to + i);
}

// Room for one tile.
template <class T>
struct alignas(kCacheLine) Buffer {
  T data[kTile + kCacheLine / sizeof(T)];  // the excess is for fill_padded
};

// The sizes and strides of a block of elements. Dimension 0 is the innermost.
struct StridedLayout {
  int rank;
  const int64_t* size;
  const int64_t* stride;
};

// Returns the end of what it wrote.
template <class To, class From>
To* gather_typed(To* to, const From* from, StridedLayout layout) {
  if (layout.rank > 2) {
    const int outer = --layout.rank;
    for (int64_t i = 0; i < layout.size[outer]; ++i) {
      to = gather_typed(to, from + i * layout.stride[outer], layout);
    }
    return to;
  }
  const int64_t n = layout.size[0];
  const int64_t stride = layout.stride[0];
  const int64_t rows = layout.rank == 2 ? layout.size[1] : 1;
  const int64_t row_stride = layout.rank == 2 ? layout.stride[1] : 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (stride == 0) {
      fill_padded(to, static_cast<To>(*from), n);
    } else if (stride == 1) {
      convert(to, from, n);
    } else {
      for (int64_t i = 0; i < n; ++i) to[i] = static_cast<To>(from[i * stride]);
    }
    to += n;
    from += row_stride;
  }
  return to;
}

// Copies strided elements, starting `offset` elements after `from`, into a Buffer. A buffer of
// floats or doubles takes any dtype, and one of a half type only its own.
template <class T>
__attribute__((noinline)) void gather(T* to, const void* from, DType dtype, int64_t offset,
                                      StridedLayout layout) {
  if constexpr (std::is_same_v<T, Acc<T>>) {
    Types::visit(dtype, [&](auto type) {
      gather_typed(to, static_cast<const typename decltype(type)::type*>(from) + offset, layout);
    });
  } else {
    gather_typed(to, static_cast<const T*>(from) + offset, layout);
  }
}

// The same for n contiguous elements.
template <class T>
void gather(T* to, const void* from, DType dtype, int64_t offset, int64_t n) {
  const int64_t stride = 1;
  gather(to, from, dtype, offset, StridedLayout{.rank = 1, .size = &n, .stride = &stride});
}

// Returns the end of what it read.
template <class To, class From>
const From* scatter_typed(To* to, const From* from, StridedLayout layout) {
  const int outer = --layout.rank;
  const int64_t n = layout.size[outer];
  const int64_t stride = layout.stride[outer];
  if (outer > 0) {
    for (int64_t i = 0; i < n; ++i) from = scatter_typed(to + i * stride, from, layout);
    return from;
  }
  if (stride == 1) {
    convert(to, from, n);
  } else {
    for (int64_t i = 0; i < n; ++i) to[i * stride] = static_cast<To>(from[i]);
  }
  return from + n;
}

// Copies dense floats or doubles out to strided elements of any floating dtype.
template <class S>
__attribute__((noinline)) void scatter(void* to, DType dtype, int64_t offset, const S* from,
                                       StridedLayout layout) {
  Types::visit_floating(dtype, [&](auto type) {
    scatter_typed(static_cast<typename decltype(type)::type*>(to) + offset, from, layout);
  });
}

// The same for n contiguous elements.
template <class S>
void scatter(void* to, DType dtype, int64_t offset, const S* from, int64_t n) {
  const int64_t stride = 1;
  scatter(to, dtype, offset, from, StridedLayout{.rank = 1, .size = &n, .stride = &stride});
}

}  // namespace tpo::CPU_CAPABILITY
