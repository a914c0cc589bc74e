// Rows of probabilities, which need no maximum and no exponential, and often only one class.
#pragma once

#include "cuda/cross_entropy/cross_entropy_rows.cuh"

namespace tpo::cuda {

struct ProbabilityRows {
  bool picks_only;
  Team team;
  int64_t blocks;

  // Neighbouring threads take neighbouring classes if those are dense or the rows few, and else
  // rows.
  explicit ProbabilityRows(const CrossEntropyRows& job) : picks_only(job.picks_only()) {
    const bool shares_rows = !picks_only && (job.logit_stride == 1 || job.map.numel < kWarp);
    team = {0, shares_rows ? bits_for(min<int64_t>(ceil_div(job.classes, 4), kThreads)) : 0};
    blocks = ceil_div(job.map.numel, team.per_block());
  }

  __device__ __forceinline__ int64_t row() const {
    return int64_t(blockIdx.x) * team.per_block() + team.number();
  }

  // Calls body(class, p, q) for this thread's classes. A class index's share is not in q.
  template <class S, class Body>
  __device__ __forceinline__ void for_each(const Rows<S>& rows, const RowOffsets& at,
                                           const Body& body) const {
    const Operand& label = rows.map.in[In::kLabel];
#pragma unroll 1
    for (int64_t c = team.member(); c < rows.classes; c += team.size()) {
      S q = rows.target.under(c);
      if (rows.soft) {
        const S y = load_scalar<S>(label.data, label.dtype, at.label + c * rows.label_stride);
        q = math::multiply_add(rows.target.keep, y, q);
      }
      body(c, rows.logit(at, c), q);
    }
  }
};

}  // namespace tpo::cuda
