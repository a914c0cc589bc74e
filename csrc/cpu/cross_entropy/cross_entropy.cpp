#include <atomic>

#include "cpu/cross_entropy/across_rows.h"
#include "cpu/cross_entropy/along_classes.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// Which loop a job takes, and how it is cut. Like every cut, it depends on the shape alone.
template <class S>
struct RowPlan {
  static constexpr int64_t kPartClasses = 32768, kRowsForAllThreads = 64;

  const CrossEntropyRows& job;
  const bool along;
  const Tiling tiling;
  // A few long rows are cut into parts, so that every thread has work. A tile is then one row.
  const int64_t parts;

  explicit RowPlan(const CrossEntropyRows& job)
      : job(job),
        along(!job.picks_only() && suits_along(job)),
        tiling(job.map, !along && AcrossRows<S>::turns(job) ? 0 : kMaxRank, rows_a_tile()),
        parts(along && job.map.numel < kRowsForAllThreads
                  ? max(job.classes / kPartClasses, int64_t{1})
                  : 1) {}

  ClassRange part(int64_t number) const {
    const int64_t length = job.classes / parts;
    return {number * length, number + 1 == parts ? job.classes : (number + 1) * length};
  }

  int64_t tile_cost() const { return tiling.tile_size() * (job.picks_only() ? 8 : job.classes); }

 private:
  static bool suits_along(const CrossEntropyRows& job) {
    if (job.map.size[0] < kStep<S>) return job.classes >= kStep<S>;
    return job.classes > kMaxShortRow && job.map.in[In::kLogits].stride[0] != 1;
  }

  int64_t rows_a_tile() const {
    if (job.picks_only()) return kTileRows;
    const int64_t rows = (along ? kGrain / 2 : 4 * kGrain) / job.classes;
    return min(max(rows, int64_t{along ? 1 : 64}), kTileRows);
  }
};

struct LossAndWeight {
  double loss = 0, weight = 0;
};

// Turns a tile's sums into losses and statistics, and returns its totals.
template <class S>
LossAndWeight finish_rows(const CrossEntropyJob& job, RowTile<S>& tile) {
  using V = Step<S>;
  const math::SoftTarget<S>& target = tile.target;
  PerRow<S> class_weight, counted, loss, row_weight;
  const int64_t rows = tile.rows, padded = round_up(rows, kStep<S>);
  for (int64_t r = 0; r < rows; ++r) counted[r] = S(int32_t(tile.classes_of[r] >= 0));
  fill_padded(&counted[rows], S(0), padded - rows);
  const bool weighs_class = target.weight && !job.soft;
  for (int64_t r = 0; weighs_class && r < padded; ++r) {
    class_weight[r] = target.weight[max(tile.classes_of[r], int64_t{0})];
  }
  LossAndWeight total;
  for (int64_t first = 0; first < padded; first += 16 * kStep<S>) {
    V losses(0), weights(0);
    for (int64_t r = first; r < min(padded, first + 16 * kStep<S>); r += kStep<S>) {
      auto sums = tile.sums_at(r);
      if (!job.soft) {
        const V picked = load_step(&tile.picked[r]);
        sums.add_class(job.softmax ? picked : math::log(picked), V(target.keep),
                       weighs_class ? load_step(&class_weight[r]) : V(1));
      }
      const V counts = load_step(&counted[r]) != V(0);
      sums.weight = (target.weight ? sums.weight : V(1)) & counts;
      const V row_loss = (job.softmax ? sums.loss() : sums.weight * sums.gaps) & counts;
      store_step(&loss[r], row_loss);
      store_step(&row_weight[r], sums.weight);
      store_step(&tile.softmax_factor[r], sums.softmax_factor() & counts);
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
    if (job.weight) tile.write(statistics, row_weight.data, job.kWeight * job.map.numel);
  }
  return total;
}

template <class S>
void write_unfinished(const CrossEntropyJob& job, const RowTile<S>& tile) {
  PerRow<S> fields[CrossEntropyJob::kSumsPerRow];
  for (int64_t r = 0; r < tile.rows; ++r) {
    math::RowSums<S> sums{tile.max[r], tile.exps[r], tile.gaps[r], tile.mass[r], tile.weight[r]};
    if (tile.classes_of[r] < 0) sums = {0, 1};
    if (!job.soft && tile.has_own_class(r)) {
      sums.add_class(job.softmax ? tile.picked[r] : std::log(tile.picked[r]), tile.target.keep,
                     job.weight ? tile.target.weight[tile.classes_of[r]] : S(1));
    }
    sums.for_each_field([&](int field, S value) { fields[field][r] = value; });
  }
  for (int field = 0; field < job.kSumsPerRow; ++field) {
    tile.write(job.map.in[job.kRowNumber], fields[field].data, field * job.map.numel);
  }
}

// The sums of each part of each row.
template <class S>
const math::RowSums<double>* sum_parts(const RowPlan<S>& plan, Context& context) {
  using Sums = math::RowSums<double>;
  const int64_t count = plan.tiling.tiles * plan.parts;
  Sums* const sums = static_cast<Sums*>(context.scratch(count * sizeof(Sums)));
  parallel(count, plan.kPartClasses, [&](int64_t begin, int64_t end) {
    RowTile<S> tile(plan.job, plan.tiling);
    for (int64_t i = begin; i < end; ++i) {
      tile.open(i / plan.parts);
      sums[i] = AlongClasses<S>(tile).sum(0, plan.part(i % plan.parts));
    }
  });
  return sums;
}

template <class S>
void sum_rows(const RowPlan<S>& plan, RowTile<S>& tile, const math::RowSums<double>* parts) {
  const CrossEntropyRows& job = plan.job;
  if (parts) {
    auto sums = parts[0];
    for (int64_t i = 1; i < plan.parts; ++i) sums.merge(parts[i]);
    tile.set_sums(0, sums);
  } else if (plan.along) {
    AlongClasses<S> loop(tile);
    for (int64_t r = 0; r < tile.rows; ++r) tile.set_sums(r, loop.sum(r, plan.part(0)));
  } else if (!job.picks_only()) {
    return AcrossRows<S>(tile).sum();
  }
  if (!job.soft) tile.pick();
}

template <class S>
void cross_entropy_typed(const CrossEntropyJob& job, Context& context) {
  const RowPlan<S> plan(job);
  const Tiling& tiling = plan.tiling;
  const auto* const parts = plan.parts > 1 ? sum_parts(plan, context) : nullptr;
  // Runs of tiles, cut by shape alone, keep the partial sums few and the total repeatable.
  constexpr int64_t kMaxRuns = 512;
  const int64_t run_length = ceil_div(tiling.tiles, kMaxRuns);
  const int64_t runs = ceil_div(tiling.tiles, run_length);
  LossAndWeight partial[kMaxRuns];
  std::atomic<bool> bad_label{false};
  parallel(runs, parts ? 1 : run_length * plan.tile_cost(), [&](int64_t begin, int64_t end) {
    RowTile<S> tile(job, tiling);
    for (int64_t t = begin * run_length; t < min(end * run_length, tiling.tiles); ++t) {
      if (!tile.open(t)) bad_label = true;
      sum_rows(plan, tile, parts ? parts + t * plan.parts : nullptr);
      if (job.is_run) {
        write_unfinished(job, tile);
        continue;
      }
      const LossAndWeight sums = finish_rows(job, tile);
      partial[t / run_length].loss += sums.loss;
      partial[t / run_length].weight += sums.weight;
    }
  });
  context.bad_label = bad_label;
  if (job.is_run) return;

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
  const RowPlan<S> plan(job);
  const Operand& statistics = job.map.in[job.kRowNumber];
  const S factor = static_cast<const S*>(job.statistics)[job.mean_factor_at()];
  const int64_t tasks = plan.tiling.tiles * plan.parts;
  parallel(tasks, plan.tile_cost() / plan.parts, [&](int64_t begin, int64_t end) {
    RowTile<S> tile(job, plan.tiling);
    PerRow<S> grad;
    for (int64_t task = begin; task < end; ++task) {
      tile.open(task / plan.parts);
      tile.read(grad.data, job.map.in[job.kGrad]);
      tile.read(tile.max.data, statistics, job.kMax * job.map.numel);
      tile.read(tile.softmax_factor.data, statistics, job.kSoftmaxFactor * job.map.numel);
      if (job.weight) tile.read(tile.weight.data, statistics, job.kWeight * job.map.numel);
      if (!job.weight) fill_padded(tile.weight.data, S(1), tile.rows);
      for (int64_t r = 0, rows = tile.rows; r < rows; ++r) {
        tile.softmax_factor[r] *= grad[r] * factor;
        tile.weight[r] *= grad[r] * factor;
      }
      if (job.picks_only()) {
        tile.pick();
        tile.visit_own_classes(job.map.out[0], job.out_stride, [&](int64_t r, auto& out) {
          out = math::probability_grad(tile.picked[r], S(1), tile.weight[r]);
        });
      } else if (plan.along) {
        AlongClasses<S>(tile).differentiate(plan.part(task % plan.parts));
      } else {
        AcrossRows<S>(tile).differentiate();
      }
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
