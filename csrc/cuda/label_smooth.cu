// Smoothed one-hot_class rows from class indices. A thread writes one pack of the flat output, so
// the stores coalesce whatever the number of classes. A pack may therefore span several rows.
#include "cuda/common/class_index.cuh"
#include "jobs/label_smooth.h"

namespace tpo::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads)
    smooth_indices_kernel(const SmoothIndicesJob job, const math::Smoother<Acc<T>> smooth,
                          const Divider classes) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const int64_t position = global_thread() * N;
  const int64_t numel = job.rows * job.classes;
  if (position >= numel) return;
  const int count = min<int64_t>(N, numel - position);
  const auto class_of_row = [&](int64_t row) {
    const int64_t hot_class =
        load_class(job.label, job.label_dtype, row, job.classes, /*ignore_index=*/-1);
    TPO_DEVICE_CHECK(hot_class >= 0,
                     "label_smooth: label should hold class indices below num_classes");
    return hot_class;
  };
  auto [row, column] = classes(position);
  int64_t hot_class = class_of_row(row);
  Pack<S, N> values = {};
  if (column + N <= job.classes) {
    // The pack lies in one row. As unsigned, a class before the pack is past its end too.
    const int hot_lane = min(uint64_t(hot_class - column), uint64_t(N));
#pragma unroll
    for (int i = 0; i < N; ++i) values.v[i] = smooth(i == hot_lane, column + i);
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= count) continue;
      if (column == job.classes) {
        column = 0;
        ++row;
        hot_class = class_of_row(row);
      }
      values.v[i] = smooth(column == hot_class, column);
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
    const int64_t packs = ceil_div(job.rows * job.classes, kPack<T>);
    const math::Smoother<Acc<T>> smooth(job.epsilon, job.classes, job.prior);
    launch_over(smooth_indices_kernel<T>, packs, context, job, smooth, Divider(job.classes));
  });
}

}  // namespace tpo::cuda
