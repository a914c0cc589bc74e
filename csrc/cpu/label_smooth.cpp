// Smoothed one-hot rows: copies of one background row, each with its class then corrected.
#include <atomic>

#include "cpu/common/convert.h"
#include "jobs/label_smooth.h"
#include "math/label_smooth.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class T>
bool smooth_indices_typed(const SmoothIndicesJob& job, Context& context) {
  using S = Acc<T>;
  const int64_t classes = job.classes;
  const math::Smoother<S> smooth(job.epsilon, classes, job.prior);
  // Short rows are repeated, so that one copy writes many of them.
  const int64_t block = min(max(kTile / classes, int64_t{1}), job.rows);
  T* background = nullptr;
  if (job.prior) {
    background = static_cast<T*>(context.scratch(block * classes * sizeof(T)));
    for (int64_t k = 0; k < classes; ++k) background[k] = T(smooth(0, k));
    for (int64_t r = 1; r < block; ++r) std::copy_n(background, classes, background + r * classes);
  }
  std::atomic<bool> bad_label{false};
  parallel(ceil_div(job.rows, block), block * classes, [&](int64_t begin, int64_t end) {
    Buffer<double> labels;
    for (int64_t row = begin * block; row < min(end * block, job.rows); row += block) {
      const int64_t rows = min(block, job.rows - row);
      T* out = static_cast<T*>(job.out) + row * classes;
      if (background) {
        copy_run(out, background, rows * classes);
      } else {
        std::fill_n(out, rows * classes, T(smooth(0, 0)));
      }
      gather(labels.data, job.label, job.label_dtype, row, rows);
      for (int64_t r = 0; r < rows; ++r) {
        if (math::is_class_index(labels.data[r], classes)) {
          const int64_t k = int64_t(labels.data[r]);
          out[r * classes + k] = T(smooth(1, k));
        } else {
          bad_label = true;
        }
      }
    }
  });
  return bad_label;
}

}  // namespace

template <>
void run(const SmoothIndicesJob& job, Context& context) {
  Types::visit_floating(job.dtype, [&](auto type) {
    context.bad_label = smooth_indices_typed<typename decltype(type)::type>(job, context);
  });
}

}  // namespace tpo::CPU_CAPABILITY
