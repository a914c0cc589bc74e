// Turns a mask into an integer with a bit for each lane, to visit the few lanes that are set.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
TPO_INLINE uint32_t lane_bits(const Step<S>& mask) {
  constexpr uint32_t kAllLanes = (uint32_t{1} << kLanes<S>)-1;
  const auto bits = [](const Vec<S>& v) {
    return ~uint32_t((v & Vec<S>(1)).zero_mask()) & kAllLanes;
  };
  return bits(mask.lo) | (bits(mask.hi) << kLanes<S>);
}

// Calls body(index) for each set bit, from the lowest up.
template <class Body>
TPO_INLINE void for_each_bit(uint32_t bits, const Body& body) {
  for (; bits; bits &= bits - 1) body(__builtin_ctz(bits));
}

}  // namespace tpo::CPU_CAPABILITY
