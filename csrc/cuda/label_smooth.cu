#include "cuda/pack.cuh"
#include "jobs/label_smooth.h"
#include "math/label_smooth.h"

namespace tpo::cuda {
namespace {

// A thread writes one pack of the flat output, which may run over the end of a row.
template <class T>
__global__ void __launch_bounds__(kThreads)
    smooth_indices_kernel(const SmoothIndicesJob job, const math::Smoother<Acc<T>> smooth,
                          const Divider classes) {
  const int64_t position = global_thread() * kPack<T>, numel = job.rows * job.classes;
  if (position >= numel) return;
  const int count = lesser<int64_t>(kPack<T>, numel - position);
  auto [row, column] = classes(position);
  int64_t hot = 0;
  Pack<T> values;
#pragma unroll
  for (int i = 0; i < kPack<T>; ++i) {
    if (i >= count) continue;
    if (i == 0 || column == 0) {
      const double label = load_scalar<double>(job.label, job.label_dtype, row);
      const bool is_class = math::is_class_index(label, job.classes);
      TPO_DEVICE_CHECK(is_class, "label_smooth: label should hold class indices below num_classes");
      hot = is_class ? int64_t(label) : -1;
    }
    values.v[i] = cast<T>(smooth(column == hot, column));
    if (++column == job.classes) column = 0, ++row;
  }
  store_some(static_cast<T*>(job.out) + position, values, count);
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
