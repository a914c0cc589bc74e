// How the cross entropy kernels walk rows of probabilities. These need no maximum and no
// exponential, and often only one class, so a team of threads reads a row element by element.
#pragma once

#include "cuda/cross_entropy/cross_entropy_rows.cuh"

namespace tpo::cuda {

struct ProbabilityRowsPlan {
  bool label_class_only;
  Team team;  // the threads that share a row
  int64_t blocks;

  // Neighbouring threads take neighbouring classes if those are contiguous or the rows are few.
  // Otherwise each thread takes a row.
  explicit ProbabilityRowsPlan(const CrossEntropyRows& job)
      : label_class_only(job.needs_label_class_only()) {
    constexpr int kClassesPerThread = 4;
    const bool threads_share_rows =
        !label_class_only && (job.logit_stride == 1 || job.map.numel < kWarp);
    const int64_t threads = min<int64_t>(ceil_div(job.classes, kClassesPerThread), kThreads);
    team = {0, threads_share_rows ? bits_for(threads) : 0};
    blocks = ceil_div(job.map.numel, team.per_block());
  }

  // This thread's row, which may be past the last.
  __device__ __forceinline__ int64_t row() const {
    return int64_t(blockIdx.x) * team.per_block() + team.number();
  }

  // Calls body(class, p, q) for this thread's classes. For a class index, q lacks the confidence on
  // the label's class.
  template <class S, class Body>
  __device__ __forceinline__ void for_each_class(const Rows<S>& rows, const RowOffsets& offsets,
                                                 const Body& body) const {
    const Operand& label = rows.map.in[In::kLabel];
#pragma unroll 1
    for (int64_t c = team.member(); c < rows.classes; c += team.size()) {
      S q = rows.target.smoothing_of(c);
      if (rows.soft) {
        const S y = load_scalar<S>(label.data, label.dtype, offsets.label + c * rows.label_stride);
        q = math::multiply_add(rows.target.confidence, y, q);
      }
      body(c, rows.logit(offsets, c), q);
    }
  }
};

}  // namespace tpo::cuda
