// Smoothed one-hot rows from class indices. All rows are the same "background" row, the smoothing
// of a label of 0, except at their own class. So a thread fills a block of rows with the
// background, and then corrects one entry in each.
#include <atomic>

#include "cpu/common/convert.h"
#include "jobs/label_smooth.h"
#include "math/label_smooth.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// `rows` copies of the background row, in scratch memory.
template <class T>
const T* repeat_background(const math::Smoother<Acc<T>>& smooth, int64_t rows, int64_t classes,
                           Context& context) {
  T* background = context.scratch_for<T>(rows * classes);
  for (int64_t k = 0; k < classes; ++k) background[k] = T(smooth(/*label=*/0, k));
  for (int64_t r = 1; r < rows; ++r) std::copy_n(background, classes, background + r * classes);
  return background;
}

// Returns whether it saw a bad label.
template <class T>
bool smooth_indices_typed(const SmoothIndicesJob& job, Context& context) {
  const int64_t classes = job.classes;
  const math::Smoother<Acc<T>> smooth(job.epsilon, classes, job.prior);
  // Short rows are taken a tile at a time, so that one copy writes many of them.
  const int64_t block_rows = min(max(kTile / classes, int64_t{1}), job.rows);
  // Without a prior the background is a single value, which needs no memory.
  const T* background =
      job.prior ? repeat_background<T>(smooth, block_rows, classes, context) : nullptr;

  std::atomic<bool> bad_label{false};
  parallel(ceil_div(job.rows, block_rows), block_rows * classes, [&](int64_t begin, int64_t end) {
    Buffer<double> labels;
    for (int64_t row = begin * block_rows; row < min(end * block_rows, job.rows);
         row += block_rows) {
      const int64_t rows = min(block_rows, job.rows - row);
      T* out = static_cast<T*>(job.out) + row * classes;
      if (background) {
        copy_run(out, background, rows * classes);
      } else {
        std::fill_n(out, rows * classes, T(smooth(/*label=*/0, /*column=*/0)));
      }
      gather(labels.data, job.label, job.label_dtype, row, rows);
      for (int64_t r = 0; r < rows; ++r) {
        if (math::is_class_index(labels.data[r], classes)) {
          const int64_t k = int64_t(labels.data[r]);
          out[r * classes + k] = T(smooth(/*label=*/1, k));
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
