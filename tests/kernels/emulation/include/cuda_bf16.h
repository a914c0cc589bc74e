#pragma once

#include <c10/util/BFloat16.h>

// A wrapper with no conversions of its own, as under torch's nvcc flags.
struct __nv_bfloat16 {
  c10::BFloat16 value;
};

inline float __bfloat162float(__nv_bfloat16 x) {
  return x.value;
}
inline __nv_bfloat16 __float2bfloat16_rn(float x) {
  return {x};
}

struct __nv_bfloat162 {
  __nv_bfloat16 x, y;
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return {{x}, {y}};
}
