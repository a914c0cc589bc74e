#include <atomic>

#include "cpu/cross_entropy_rows.h"

namespace tpo::CPU_CAPABILITY {
namespace {

struct LossAndWeight {
  double loss = 0, weight = 0;
};

// Turns a tile's sums into losses and statistics, and returns its totals.
template <class S>
LossAndWeight finish_rows(const CrossEntropyJob& job, RowTile<S>& tile) {
  using V = Vec<S>;
  const math::SoftTarget<S> target(job);
  PerRow<S> class_weight, counted, loss;
  const int64_t padded = ceil_div(tile.rows, kLanes<S>) * kLanes<S>;
  for (int64_t r = 0; r < padded; ++r) counted[r] = r < tile.rows && tile.counts(r);
  const bool weighs_class = target.weight && !job.soft;
  for (int64_t r = 0; weighs_class && r < padded; ++r) {
    class_weight[r] = counted[r] != 0 ? target.weight[tile.classes_of[r]] : 0;
  }
  LossAndWeight total;
  for (int64_t first = 0; first < padded; first += 16 * kLanes<S>) {
    V losses(0), weights(0);
    for (int64_t r = first; r < lesser(padded, first + 16 * kLanes<S>); r += kLanes<S>) {
      auto sums = tile.sums_at(r);
      if (!job.soft) {
        sums.add_class(V::loadu(&tile.picked[r]), V(target.keep),
                       weighs_class ? V::loadu(&class_weight[r]) : V(1));
      }
      const V counts = V::loadu(&counted[r]) != V(0);
      sums.weight = (target.weight ? sums.weight : V(1)) & counts;
      const V row_loss = sums.loss() & counts;
      row_loss.store(&loss[r]);
      sums.weight.store(&tile.weight[r]);
      (sums.softmax_factor() & counts).store(&tile.softmax_factor[r]);
      losses = losses + row_loss;
      weights = weights + sums.weight;
    }
    total.loss += sum_lanes(losses);
    total.weight += sum_lanes(weights);
  }
  if (job.map.out[0].data) tile.write(job.map.out[0], loss.data);
  if (job.statistics) {
    const Operand& statistics = job.map.in[job.kRowNumber];
    tile.write(statistics, tile.max.data, job.kMax * job.map.numel);
    tile.write(statistics, tile.softmax_factor.data, job.kSoftmaxFactor * job.map.numel);
    if (job.weight) tile.write(statistics, tile.weight.data, job.kWeight * job.map.numel);
  }
  return total;
}

template <class S>
void cross_entropy_typed(const CrossEntropyJob& job, Context& context) {
  const Tiling tiling = RowTile<S>::tiling(job);
  // Runs of tiles, cut by shape alone, keep the partial sums few and the total repeatable.
  constexpr int64_t kMaxRuns = 512;
  const int64_t run_length = ceil_div(tiling.tiles, kMaxRuns);
  const int64_t runs = ceil_div(tiling.tiles, run_length);
  LossAndWeight partial[kMaxRuns];
  std::atomic<bool> bad_label{false};
  parallel(runs, run_length * tiling.tile_size() * job.classes, [&](int64_t begin, int64_t end) {
    RowTile<S> tile(job, tiling);
    for (int64_t t = begin * run_length; t < lesser(end * run_length, tiling.tiles); ++t) {
      if (!tile.open(t)) bad_label = true;
      tile.sum();
      const LossAndWeight sums = finish_rows(job, tile);
      partial[t / run_length].loss += sums.loss;
      partial[t / run_length].weight += sums.weight;
    }
  });
  context.bad_label = bad_label;

  LossAndWeight total;
  for (int64_t run = 0; run < runs; ++run) {
    total.loss += partial[run].loss;
    total.weight += partial[run].weight;
  }
  const double factor = job.mean ? math::mean_factor(total.weight) : 1;
  total.loss *= factor;
  if (job.total) scatter(job.total, job.total_dtype, 0, &total.loss, 1);
  if (job.statistics) static_cast<S*>(job.statistics)[job.mean_factor_at()] = factor;
}

template <class S>
void cross_entropy_grad_typed(const CrossEntropyGradJob& job) {
  const Tiling tiling = RowTile<S>::tiling(job);
  const Operand& statistics = job.map.in[job.kRowNumber];
  const S factor = static_cast<const S*>(job.statistics)[job.mean_factor_at()];
  parallel(tiling.tiles, tiling.tile_size() * job.classes, [&](int64_t begin, int64_t end) {
    RowTile<S> tile(job, tiling);
    PerRow<S> grad;
    for (int64_t t = begin; t < end; ++t) {
      tile.open(t);
      tile.read(grad.data, job.map.in[job.kGrad]);
      tile.read(tile.max.data, statistics, job.kMax * job.map.numel);
      tile.read(tile.softmax_factor.data, statistics, job.kSoftmaxFactor * job.map.numel);
      if (job.weight) tile.read(tile.weight.data, statistics, job.kWeight * job.map.numel);
      for (int64_t r = 0; r < tile.rows; ++r) {
        tile.softmax_factor[r] *= grad[r] * factor;
        tile.weight[r] = (job.weight ? tile.weight[r] : 1) * (grad[r] * factor);
      }
      tile.differentiate();
    }
  });
}

}  // namespace

template <>
void run(const CrossEntropyJob& job, Context& context) {
  job.map.dtype == DType::F64 ? cross_entropy_typed<double>(job, context)
                              : cross_entropy_typed<float>(job, context);
}

template <>
void run(const CrossEntropyGradJob& job, Context&) {
  job.map.dtype == DType::F64 ? cross_entropy_grad_typed<double>(job)
                              : cross_entropy_grad_typed<float>(job);
}

}  // namespace tpo::CPU_CAPABILITY
