// Smoothed one-hot rows from class indices. A thread writes packs of the flat output, so the
// stores coalesce whatever the number of classes. A pack may therefore span several rows.
#include "cuda/common/class_index.cuh"
#include "jobs/label_smooth.h"

namespace tpo::cuda {
namespace {

// A thread must wait for its label before it can store. In a long row, these packs share that wait.
constexpr int kPacksOfThread = 4;

// Reads the class of a row, unless it was the last to be read.
class HotClasses {
 public:
  __device__ __forceinline__ int64_t of(const SmoothIndicesJob& job, int64_t row) {
    if (row != row_) {
      row_ = row;
      class_ = load_class(job.label, job.label_dtype, row, job.classes, /*ignore_index=*/-1);
      TPO_DEVICE_CHECK(class_ >= 0,
                       "label_smooth: label should hold class indices below num_classes");
    }
    return class_;
  }

 private:
  int64_t row_ = -1;
  int64_t class_ = 0;
};

template <class S, int N>
__device__ __forceinline__ Pack<S, N> within_row(const math::Smoother<S>& smooth, int64_t column,
                                                 int64_t hot_class) {
  // As unsigned, a class before the pack is past its end too.
  const int hot_lane = min(uint64_t(hot_class - column), uint64_t(N));
  Pack<S, N> values;
  if (smooth.prior) {
#pragma unroll
    for (int i = 0; i < N; ++i) values.v[i] = smooth(i == hot_lane, column + i);
  } else {
    const S hot = smooth(1, column);
    const S cold = smooth(0, column);
#pragma unroll
    for (int i = 0; i < N; ++i) values.v[i] = i == hot_lane ? hot : cold;
  }
  return values;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    smooth_indices_kernel(const SmoothIndicesJob job, const math::Smoother<Acc<T>> smooth,
                          const Divider classes) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  const int64_t numel = job.rows * job.classes;
  const int64_t first_pack = int64_t(blockIdx.x) * kPacksOfThread * kThreads + threadIdx.x;
  HotClasses hot_classes;
#pragma unroll 1
  for (int turn = 0; turn < kPacksOfThread; ++turn) {
    const int64_t position = (first_pack + turn * kThreads) * N;
    if (position >= numel) return;
    const int count = min<int64_t>(N, numel - position);
    auto [row, column] = classes(position);
    Pack<S, N> values = {};
    if (column + N <= job.classes) {
      values = within_row<S, N>(smooth, column, hot_classes.of(job, row));
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i >= count) continue;
        if (column == job.classes) {
          column = 0;
          ++row;
        }
        values.v[i] = smooth(column == hot_classes.of(job, row), column);
        ++column;
      }
    }
    Packed<T>(values).store_some(static_cast<T*>(job.out) + position, count);
  }
}

}  // namespace

template <>
void run(const SmoothIndicesJob& job, Context& context) {
  Types::visit_floating(job.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const int64_t threads = ceil_div(job.rows * job.classes, kPack<T> * kPacksOfThread);
    const math::Smoother<Acc<T>> smooth(job.epsilon, job.classes, job.prior);
    launch_over(smooth_indices_kernel<T>, threads, context, job, smooth, Divider(job.classes));
  });
}

}  // namespace tpo::cuda
