#pragma once

#include <c10/util/Half.h>

// A wrapper with no conversions of its own, as under torch's nvcc flags.
struct __half {
  c10::Half value;
};

inline float __half2float(__half x) {
  return x.value;
}
inline __half __float2half_rn(float x) {
  return {x};
}

struct __half2 {
  __half x, y;
};

inline __half2 __floats2half2_rn(float x, float y) {
  return {{x}, {y}};
}
