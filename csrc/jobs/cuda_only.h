// The jobs of a launched run, which only CUDA has loops for. All tensors of a job have one dtype,
// which is float32 or a half type. They are dense, and have their channels last.
#pragma once

#include "core/registry.h"
#include "jobs/convolution.h"

namespace tpo {

// activation(sum + bias + residual) * scale + shift. Any of the pointers may be null.
struct Epilogue {
  Finish finish;
  const void *bias, *residual;
  const void *scale, *shift;  // one element each, in place of the finish's number
};

// The epilogue of sums that cuDNN or cuBLAS has written. `out` may be the same memory.
struct EpilogueJob {
  DType dtype;
  int64_t numel, channels;
  const void* sums;
  Epilogue epilogue;
  void* out;
};

// A convolution in which each channel has a filter of its own, and its epilogue.
struct DepthwiseJob {
  static constexpr int64_t kMostTaps = 49, kMostPixels = 1 << 24;  // the second along an axis

  DType dtype;
  int64_t images, channels;
  ConvolutionJob::Axis down, across;
  const void* x;       // which is aligned to 16 bytes, as `out` and the residual are
  const void* weight;  // (channels, taps), as torch has it
  Epilogue epilogue;
  void* out;

  bool suits_kernel() const {
    return channels % 2 == 0 && down.taps * across.taps <= kMostTaps &&
           max(down.in, across.in) <= kMostPixels;
  }
};

using CudaOnlyJobs = JobList<EpilogueJob, DepthwiseJob>;

}  // namespace tpo
