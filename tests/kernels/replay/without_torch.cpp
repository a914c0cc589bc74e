// The few functions of torch's library that the kernels call.
#include <ATen/cpu/vec/vec.h>
#include <torch/csrc/stable/c/shim.h>

#include "format.h"

// Two ranges, as two threads would take.
AOTITorchError torch_parallel_for(int64_t begin, int64_t end, int64_t, ParallelFunc body,
                                  void* context) {
  body((begin + end) / 2, end, context);
  body(begin, (begin + end) / 2, context);
  return AOTI_TORCH_SUCCESS;
}

AOTITorchError torch_get_num_threads(uint32_t* threads) {
  *threads = 2;
  return AOTI_TORCH_SUCCESS;
}

namespace c10::detail {

void torchCheckFail(const char*, const char*, uint32_t, const char* message) {
  tpo::replay::require(false, message);
  std::abort();
}

}  // namespace c10::detail

#ifdef CPU_CAPABILITY_AVX512
// Only for zeros, negatives and other arguments that the inline logarithm leaves out.
template <class V>
static V log_each(V x) {
  for (size_t i = 0; i < sizeof(x) / sizeof(x[0]); ++i) x[i] = std::log(x[i]);
  return x;
}

__m512 Sleef_logf16_u10(__m512 x) {
  return log_each(x);
}

__m512d Sleef_logd8_u10(__m512d x) {
  return log_each(x);
}
#endif
