// Chooses among the three ways to convolve. jobs/convolution.h describes the job.
#include "cpu/convolution/dense.h"
#include "cpu/convolution/depthwise.h"
#include "cpu/convolution/winograd.h"

namespace tpo::CPU_CAPABILITY {

template <>
void run(const ConvolutionJob& job, Context&) {
  if (job.is_depthwise) return convolution::run_depthwise(job);
  if (convolution::winograd_pays(job)) return convolution::run_winograd(job);
  convolution::run_dense(job);
}

}  // namespace tpo::CPU_CAPABILITY
