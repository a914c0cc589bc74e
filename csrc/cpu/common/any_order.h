// Loads and stores for loops that do not care which lane holds which element.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

// Whole steps of bfloat16 are split into even and odd elements, which takes no shuffle.
template <class T, class Count>
constexpr bool kSplitsLanes = std::is_same_v<T, c10::BFloat16> && std::is_same_v<Count, Whole>;

template <class T, class Count>
TPO_INLINE Step<Acc<T>> load_any_order(const T* from, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    using Bits = Vec<int32_t>;
    const Bits pairs = Bits::loadu(from);
    return {at::vec::cast<float>(pairs << Bits(16)), at::vec::cast<float>(pairs & Bits(~0xffff))};
  } else {
    return load_step(from, count);
  }
}

// Rounds to nearest even. A NaN needs no care: it came from bfloat16 inputs or is the processor's
// own, so its low half is 0 and nothing carries.
template <class T, class Count>
TPO_INLINE void store_any_order(T* to, const Step<Acc<T>>& step, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    using Bits = Vec<int32_t>;
    const auto rounded = [](const Vec<float>& values) TPO_LAMBDA {
      const Bits bits = at::vec::cast<int32_t>(values);
      return bits + Bits(0x7fff) + ((bits >> Bits(16)) & Bits(1));
    };
    (((rounded(step.lo) >> Bits(16)) & Bits(0xffff)) | (rounded(step.hi) & Bits(~0xffff)))
        .store(to);
  } else {
    store_step(to, step, count);
  }
}

// A row of one to two vectors of floats or doubles, as a step whose halves overlap.
struct Halves {
  int64_t second;
};

template <class S>
TPO_INLINE Step<Acc<S>> load_any_order(const S* from, Halves halves) {
  return {Vec<S>::loadu(from), Vec<S>::loadu(from + halves.second)};
}

template <class S>
TPO_INLINE void store_any_order(S* to, const Step<Acc<S>>& step, Halves halves) {
  step.lo.store(to), step.hi.store(to + halves.second);
}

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
