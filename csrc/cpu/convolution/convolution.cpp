// The jobs that are made of products. They share a file, so that the tiles are compiled once.
#include "cpu/convolution/attention.h"
#include "cpu/convolution/dense.h"
#include "cpu/convolution/depthwise.h"
#include "cpu/convolution/lstm.h"
#include "cpu/convolution/winograd.h"

namespace tpo::CPU_CAPABILITY {

template <>
void run(const ConvolutionJob& job, Context&) {
  if (job.is_depthwise) return convolution::run_depthwise(job);
  if (convolution::winograd_pays(job)) return convolution::run_winograd(job);
  convolution::run_dense(job);
}

template <>
void run(const LstmJob& job, Context&) {
  convolution::run_lstm(job);
}

template <>
void run(const AttentionJob& job, Context&) {
  convolution::run_attention(job);
}

}  // namespace tpo::CPU_CAPABILITY
