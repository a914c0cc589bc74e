// A small matrix of vectors that stays in registers.
#pragma once

#include <utility>

#include "cpu/common/floats.h"

namespace tpo::CPU_CAPABILITY::convolution {

// On x86 without AVX2, an optimised model takes torch's layers. So the loops there need only be
// right, and have fewer variants, each of which would take long to compile.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr bool kIsTuned = false;
#else
constexpr bool kIsTuned = true;
#endif

// It has no loops, not even to start at zero: GCC would keep it in memory for their sake.
template <int Rows, int Vectors = 1, class = std::make_integer_sequence<int, Rows * Vectors>>
class Registers;

template <int Rows, int Vectors, int... Index>
class Registers<Rows, Vectors, std::integer_sequence<int, Index...>> {
 public:
  TPO_INLINE Floats& operator[](int index) { return values_[index]; }

  // Calls body(value, row, vector) for each.
  template <class Body>
  TPO_INLINE void for_each(const Body& body) {
    (body(values_[Index], Index / Vectors, Index % Vectors), ...);
  }

 private:
  Floats values_[Rows * Vectors] = {Floats(0 * Index)...};
};

}  // namespace tpo::CPU_CAPABILITY::convolution
