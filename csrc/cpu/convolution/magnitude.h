// The largest magnitude among many floats, in two instructions for each register of them.
//
// It uses the compiler's vectors. On x86 without AVX2, torch's would take each lane apart here.
#pragma once

#include "cpu/convolution/finish.h"

namespace tpo::CPU_CAPABILITY::convolution {

// Compares bits as integers, so that a NaN is the largest of all. SSE2 has a maximum only of 16-bit
// integers, so the two halves of a float are compared apart. The result is then good to 1%.
class Magnitude {
 public:
  TPO_INLINE void include(const Floats& values) {
    Words registers[sizeof(Floats) / kBytes];
    values.store(registers);
    for (const Words& words : registers) bits_ = larger(bits_, Shorts(words & INT32_MAX));
  }

  TPO_INLINE void include(const Magnitude& other) { bits_ = larger(bits_, other.bits_); }

  TPO_INLINE float largest() const { return largest_lane(bits_); }

 private:
#ifdef __AVX2__
  static constexpr size_t kBytes = sizeof(Floats);
#else
  static constexpr size_t kBytes = 16;
#endif
  using Words = int32_t __attribute__((vector_size(kBytes)));
  using Shorts = int16_t __attribute__((vector_size(kBytes)));

  template <class V>
  static TPO_INLINE V larger(V a, V b) {
    return a > b ? a : b;
  }

  template <class V>
  static TPO_INLINE float largest_lane(V bits) {
    if constexpr (sizeof(V) == sizeof(float)) {
      return __builtin_bit_cast(float, bits);
    } else {
      // GCC ignores a size that depends on V in a `using`.
      typedef int16_t Half __attribute__((vector_size(sizeof(V) / 2)));
      Half halves[2];
      std::memcpy(halves, &bits, sizeof(V));
      return largest_lane(larger(halves[0], halves[1]));
    }
  }

  Shorts bits_ = {};
};

}  // namespace tpo::CPU_CAPABILITY::convolution
