// Reads one pack of an input of a Map, in two steps. start() issues a load without using it, so
// that the loads of all inputs are in flight together. finish() gives the values.
#pragma once

#include "cuda/map/walk.cuh"

namespace tpo::cuda {

// `count` consecutive positions.
struct Positions {
  int64_t first;
  int count;
  Cursor cursor;  // only if some input is strided
  bool in_one_row;
};

template <class S>
__device__ __forceinline__ S uniform_value(const Source& source) {
  return source.data ? load_scalar<S>(source.data, source.dtype, 0) : S(1);
}

template <class S, int N, class ValueAt>
__device__ __forceinline__ Pack<S, N> gather_slowly(const Walk& walk, const Source& source,
                                                    const Positions& at, const ValueAt& value_at) {
  Cursor cursor = at.cursor;
  return fill_slowly<S, N>(at.count, [&](int i) {
    if (source.layout == Layout::Dense) return value_at(at.first + i);
    const int64_t offset = walk.offset(source, cursor);
    walk.advance(cursor);
    return value_at(offset);
  });
}

// A formula's parameter that comes as a tensor of one element.
template <class T>
struct ScalarInput {
  __device__ __forceinline__ void start(const Walk&, const Source&, const Positions&) {}

  __device__ __forceinline__ auto finish(const Walk&, const Source& source, const Positions&) {
    return splat<kPack<T>>(uniform_value<Acc<T>>(source));
  }
};

// An input of the Map's own dtype, or a uniform one.
template <class T, bool MayBeStrided>
class OwnInput {
  using S = Acc<T>;
  static constexpr int N = kPack<T>;

 public:
  __device__ __forceinline__ void start(const Walk&, const Source& source, const Positions& at) {
    if (source.layout != Layout::Dense) return;
    packed_.load_some(static_cast<const T*>(source.data) + at.first, at.count);
  }

  __device__ __forceinline__ Pack<S, N> finish(const Walk& walk, const Source& source,
                                               const Positions& at) {
    if (source.layout == Layout::Dense) return packed_.values();
    if (!MayBeStrided || source.layout == Layout::Uniform)
      return splat<N>(uniform_value<S>(source));

    const T* const data = static_cast<const T*>(source.data);
    const T* from = data + walk.offset(source, at.cursor);
    const int64_t step = source.stride[0], width = walk.size[0].size;
    if (at.in_one_row && step == 0) return splat<N>(cast<S>(load(from)));
    if (at.in_one_row && step == 1) {
      packed_.load_some(from, at.count);
    } else if (at.count == N &&
               at.cursor.column + N <= (walk.size[1].size - at.cursor.row) * width) {
      // Short rows, as of 3 channels or a 7 x 7 map. Within a plane, counting replaces dividing.
      const int64_t to_next_row = source.stride[1] - (width - 1) * step;
      const int row_length = min<int64_t>(width, N);
      int left = min<int64_t>(width - at.cursor.column, N);
      packed_.load_each([&](int) {
        const T* const here = from;
        from += --left == 0 ? to_next_row : step;
        if (left == 0) left = row_length;
        return here;
      });
    } else {
      return gather_slowly<S, N>(walk, source, at,
                                 [&](int64_t i) { return cast<S>(load(data + i)); });
    }
    return packed_.values();
  }

 private:
  Packed<T> packed_;
};

// A dense label of the Map's own dtype or of bytes, or a uniform one.
template <class T>
class OwnLabel {
  using S = Acc<T>;
  static constexpr int N = kPack<T>;
  using Bytes = Pack<uint32_t, N / 4>;

 public:
  __device__ __forceinline__ void start(const Walk& walk, const Source& source,
                                        const Positions& at) {
    if (!has_bytes(source)) return own_.start(walk, source, at);
    const uint8_t* from = static_cast<const uint8_t*>(source.data) + at.first;
    started_ = at.count == N && is_aligned<N>(from);
    if (started_) bytes_ = load(reinterpret_cast<const Bytes*>(from));
  }

  __device__ __forceinline__ Pack<S, N> finish(const Walk& walk, const Source& source,
                                               const Positions& at) {
    if (!has_bytes(source)) return own_.finish(walk, source, at);
    if (started_) return cast_pack<S>(same_bits<Pack<uint8_t, N>>(bytes_));
    const uint8_t* from = static_cast<const uint8_t*>(source.data) + at.first;
    return fill_slowly<S, N>(at.count, [&](int i) { return S(load(from + i)); });
  }

 private:
  static __device__ __forceinline__ bool has_bytes(const Source& source) {
    return source.dtype == DType::U8 && source.layout == Layout::Dense;
  }

  OwnInput<T, false> own_;
  Bytes bytes_;
  bool started_;
};

// An input of any dtype and layout, as 128 bits of the type to compute in.
template <class S, bool IsLabel>
class AnyInput {
  static constexpr int N = kPack<S>;
  static constexpr bool kReadsNarrower = std::is_same_v<S, float>;

 public:
  __device__ __forceinline__ void start(const Walk& walk, const Source& source,
                                        const Positions& at) {
    started_ = false;
    if (source.layout == Layout::Uniform) return;
    const bool dense = source.layout == Layout::Dense;
    offset_ = dense ? at.first : walk.offset(source, at.cursor);
    if (at.count < N || !(dense || (at.in_one_row && source.stride[0] == 1))) return;
    if (source.dtype == Types::of<S>) return start_as<S>(source);
    if constexpr (kReadsNarrower) {
      if (source.dtype == DType::F16 || source.dtype == DType::BF16) start_as<__half>(source);
      if (source.dtype == DType::U8) start_as<uint8_t>(source);
    }
  }

  __device__ __forceinline__ Pack<S, N> finish(const Walk& walk, const Source& source,
                                               const Positions& at) {
    if (started_) {
      if constexpr (kReadsNarrower) {
        if (source.dtype == DType::BF16) return half_values<__nv_bfloat16>();
        if (source.dtype == DType::F16) return half_values<__half>();
        if (source.dtype == DType::U8)
          return cast_pack<S>(same_bits<Pack<uint8_t, 4>>(words_.v[0]));
      }
      return same_bits<Pack<S, N>>(words_);
    }
    if (!source.data) return splat<N>(S(1));
    const bool uniform = source.layout == Layout::Uniform, dense = source.layout == Layout::Dense;
    if (uniform || (!dense && at.in_one_row && source.stride[0] == 0)) {
      return splat<N>(load_scalar<S>(source.data, source.dtype, uniform ? 0 : offset_));
    }
    if (IsLabel && dense && source.dtype == DType::I64 && at.count == N) {
      const int64_t* from = static_cast<const int64_t*>(source.data) + offset_;
      if (is_aligned<N>(from)) return cast_pack<S>(load_pack<N>(from));
    }
    return gather_slowly<S, N>(walk, source, at, [&](int64_t offset) {
      return load_scalar<S>(source.data, source.dtype, offset);
    });
  }

 private:
  template <class T>
  __device__ __forceinline__ void start_as(const Source& source) {
    using Words = Pack<uint32_t, N * sizeof(T) / 4>;
    const T* from = static_cast<const T*>(source.data) + offset_;
    if (!is_aligned<N>(from)) return;
    const Words words = load(reinterpret_cast<const Words*>(from));
#pragma unroll
    for (int i = 0; i < int(sizeof(Words)) / 4; ++i) words_.v[i] = words.v[i];
    started_ = true;
  }

  template <class T>
  __device__ __forceinline__ Pack<S, N> half_values() const {
    Packed<T, N> packed;
    packed.words = {words_.v[0], words_.v[1]};
    return packed.values();
  }

  Pack<uint32_t> words_;
  int64_t offset_;
  bool started_;
};

}  // namespace tpo::cuda
