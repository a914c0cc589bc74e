// Loads and stores for loops that do not care which lane holds which element.
//
// Widening bfloat16 in element order takes shuffles. Putting the even elements in one vector and
// the odd ones in the other takes only a shift and a mask. Every other type keeps its order.
#pragma once

#include "cpu/common/streaming.h"
#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

// Whether a step is split into its even and odd elements.
template <class T, class Count>
constexpr bool kSplitsLanes = std::is_same_v<T, c10::BFloat16> && std::is_same_v<Count, Whole>;

template <class T, class Count>
TPO_INLINE Step<Acc<T>> load_any_order(const T* from, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    using Bits = Vec<int32_t>;
    const Bits pairs = Bits::loadu(from);
    const Bits even = pairs << Bits(16);
    const Bits odd = pairs & Bits(~0xffff);
    return {at::vec::cast<float>(even), at::vec::cast<float>(odd)};
  } else {
    return load_step(from, count);
  }
}

// A split step as pairs of bfloat16, rounded to nearest even. A NaN needs no special case: it came
// from bfloat16 inputs or is the processor's default NaN, so its low 16 bits are 0 and rounding
// carries nothing out of them.
TPO_INLINE Vec<int32_t> join_lanes(const Step<float>& step) {
  using Bits = Vec<int32_t>;
  const auto rounded = [](const Vec<float>& values) TPO_LAMBDA {
    const Bits bits = at::vec::cast<int32_t>(values);
    return bits + Bits(0x7fff) + ((bits >> Bits(16)) & Bits(1));
  };
  const Bits even = (rounded(step.lo) >> Bits(16)) & Bits(0xffff);
  const Bits odd = rounded(step.hi) & Bits(~0xffff);
  return even | odd;
}

template <class T, class Count>
TPO_INLINE void store_any_order(T* to, const Step<Acc<T>>& step, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    join_lanes(step).store(to);
  } else {
    store_step(to, step, count);
  }
}

// A whole step, to an address that is aligned to a vector.
template <class T>
TPO_INLINE void stream_any_order(T* to, const Step<Acc<T>>& step) {
  if constexpr (kSplitsLanes<T, Whole>) {
    stream_vector(to, join_lanes(step));
  } else {
    stream_step(to, step);
  }
}

// A third kind of `count`, for floats or doubles. The step's two vectors lie any distance apart,
// and may overlap, as for a row that is between one and two vectors long.
struct Halves {
  int64_t second_offset;
};

template <class S>
TPO_INLINE Step<Acc<S>> load_any_order(const S* from, Halves halves) {
  return {Vec<S>::loadu(from), Vec<S>::loadu(from + halves.second_offset)};
}

template <class S>
TPO_INLINE void store_any_order(S* to, const Step<Acc<S>>& step, Halves halves) {
  step.lo.store(to);
  step.hi.store(to + halves.second_offset);
}

// Undoes the order of load_any_order<T>, and sets the spare lanes of a partial step to 0.
template <class T, class Count>
TPO_INLINE Step<Acc<T>> in_element_order(const Step<Acc<T>>& step, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    const auto [lo, hi] = at::vec::interleave2(step.lo, step.hi);
    return {lo, hi};
  } else {
    return clear_spare_lanes(step, count);
  }
}

}  // namespace tpo::CPU_CAPABILITY
