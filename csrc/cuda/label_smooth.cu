#include "cuda/common/class_index.cuh"
#include "jobs/label_smooth.h"

namespace tpo::cuda {
namespace {

// A thread writes one pack of the flat output, which may run over the end of a row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    smooth_indices_kernel(const SmoothIndicesJob job, const math::Smoother<Acc<T>> smooth,
                          const Divider classes) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const int64_t position = global_thread() * N, numel = job.rows * job.classes;
  if (position >= numel) return;
  const int count = min<int64_t>(N, numel - position);
  const auto class_of = [&](int64_t row) {
    const int64_t hot = load_class(job.label, job.label_dtype, row, job.classes, -1);
    TPO_DEVICE_CHECK(hot >= 0, "label_smooth: label should hold class indices below num_classes");
    return hot;
  };
  auto [row, column] = classes(position);
  int64_t hot = class_of(row);
  Pack<S, N> values = {};
  if (column + N <= job.classes) {
    const int lane = min(uint64_t(hot - column), uint64_t(N));
#pragma unroll
    for (int i = 0; i < N; ++i) values.v[i] = smooth(i == lane, column + i);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= count) continue;
      if (column == job.classes) column = 0, hot = class_of(++row);
      values.v[i] = smooth(column == hot, column);
      ++column;
    }
  }
  Packed<T>(values).store_some(static_cast<T*>(job.out) + position, count);
}

}  // namespace

template <>
void run(const SmoothIndicesJob& job, Context& context) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    launch_over(smooth_indices_kernel<T>, ceil_div(job.rows * job.classes, kPack<T>), context, job,
                math::Smoother<Acc<T>>(job.epsilon, job.classes, job.prior), Divider(job.classes));
  });
}

}  // namespace tpo::cuda
