// Cross entropy on the CPU. The threads share tiles of rows, and row_plan.h chooses the loop that
// goes over a tile's classes.
//
// Both forward jobs first compute the sums of a tile's rows. CrossEntropyJob then finishes them
// into losses and statistics, while CrossEntropyShardJob writes them out as they are. Backward
// takes one pass over the logits, with the statistics.
#include <atomic>
#include <memory>

#include "cpu/common/denormals.h"
#include "cpu/cross_entropy/row_plan.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// One thread's tile, and the memory of its loops.
template <class S>
struct Workspace {
  RowTile<S> tile;
  TileSums<S> sums;
  TileGradFactors<S> factors;
  union {
    typename AcrossRows<S>::Buffers across_buffers;
    typename AlongClasses<S>::Buffers along_buffers;
  };

  explicit Workspace(const RowPlan<S>& plan)
      : tile(plan.job, plan.tiling), sums(tile), factors(tile) {}

  AcrossRows<S> across_rows() { return {tile, across_buffers}; }
  AlongClasses<S> along_classes() { return {tile, along_buffers}; }
};

// As parallel(), but it calls body(workspace, begin, end).
template <class S, class Body>
void on_threads(const RowPlan<S>& plan, int64_t count, int64_t cost, const Body& body) {
  parallel(count, cost, [&](int64_t begin, int64_t end) {
    const FlushDenormals flush;
    const auto workspace = std::make_unique<Workspace<S>>(plan);  // too large for a small stack
    body(*workspace, begin, end);
  });
}

// For rows that are cut into parts: returns the sums of every part, as (rows, parts).
template <class S>
const math::RowSums<double>* sum_parts(const RowPlan<S>& plan, Context& context) {
  const int64_t count = plan.tiling.tiles * plan.parts;
  auto* const sums = context.scratch_for<math::RowSums<double>>(count);
  on_threads(plan, count, plan.kPartClasses, [&](Workspace<S>& work, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      work.tile.seek(i / plan.parts);
      sums[i] = work.along_classes().sum(/*row=*/0, plan.part(i % plan.parts));
    }
  });
  return sums;
}

// Fills work.sums, and for class indices tile.label_logit. If the tile is a row that is cut into
// parts, `part_sums` has their sums. It is not inlined, so that both forward jobs share one copy of
// the loops.
template <class S>
__attribute__((noinline)) void sum_tile(const RowPlan<S>& plan, Workspace<S>& work,
                                        const math::RowSums<double>* part_sums) {
  RowTile<S>& tile = work.tile;
  TileSums<S>& sums = work.sums;
  if (plan.loop == RowLoop::kAcrossRows) {
    work.across_rows().sum(sums);
    return;
  }
  if (part_sums) {
    auto merged = part_sums[0];
    for (int64_t i = 1; i < plan.parts; ++i) merged.merge(part_sums[i]);
    sums.set(/*row=*/0, merged);
  } else if (plan.loop == RowLoop::kAlongClasses) {
    AlongClasses<S> loop = work.along_classes();
    for (int64_t row = 0; row < tile.rows; ++row) sums.set(row, loop.sum(row, plan.part(0)));
  }
  if (!plan.job.soft) tile.read_label_logits();
}

// A batch is consecutive tiles that one thread takes in order. With one partial total for each, the
// totals are few, and do not depend on the number of threads.
struct TileBatches {
  static constexpr int64_t kMaxCount = 512;

  int64_t tiles_each;
  int64_t count;

  explicit TileBatches(const Tiling& tiling)
      : tiles_each(ceil_div(tiling.tiles, kMaxCount)), count(ceil_div(tiling.tiles, tiles_each)) {}
};

// Sums every row, and calls consume(batch number, tile, sums) for each tile.
template <class S, class Consume>
void sum_all_tiles(const RowPlan<S>& plan, Context& context, const Consume& consume) {
  const TileBatches batches(plan.tiling);
  const auto* const part_sums = plan.parts > 1 ? sum_parts(plan, context) : nullptr;
  // Once the parts are summed, too little is left to wake other threads for.
  const int64_t batch_cost = part_sums ? 1 : batches.tiles_each * plan.tile_cost();
  std::atomic<bool> bad_label{false};
  on_threads(plan, batches.count, batch_cost, [&](Workspace<S>& work, int64_t begin, int64_t end) {
    const int64_t end_tile = min(end * batches.tiles_each, plan.tiling.tiles);
    for (int64_t t = begin * batches.tiles_each; t < end_tile; ++t) {
      if (!work.tile.seek(t)) bad_label = true;
      sum_tile(plan, work, part_sums ? part_sums + t * plan.parts : nullptr);
      consume(t / batches.tiles_each, work.tile, work.sums);
      allow_interruption(plan.tile_cost());
    }
  });
  context.bad_label = bad_label;
}

struct LossAndWeight {
  double loss = 0;
  double weight = 0;

  void add(const LossAndWeight& other) {
    loss += other.loss;
    weight += other.weight;
  }
};

// Writes the losses and statistics of a tile's rows, and returns their totals. A lane takes a row.
template <class S>
LossAndWeight finish_rows(const CrossEntropyJob& job, const RowTile<S>& tile,
                          const TileSums<S>& tile_sums) {
  using V = Step<S>;
  const math::SoftTarget<S>& target = tile.target;
  const int64_t rows = tile.rows;
  const int64_t padded_rows = round_up(rows, kStep<S>);

  PerRow<S> counted;  // 1 for a row that counts, and 0 for an ignored row or a spare lane
  for (int64_t r = 0; r < rows; ++r) counted[r] = S(int32_t(tile.label_class[r] >= 0));
  fill_padded(&counted[rows], S(0), padded_rows - rows);

  PerRow<S> label_weight;  // the weight of each label's class
  const bool has_label_weight = target.weight && !job.soft;
  if (has_label_weight) {
    for (int64_t r = 0; r < padded_rows; ++r) {
      label_weight[r] = target.weight[max(tile.label_class[r], int64_t{0})];
    }
  }

  // A lane adds up only 16 rows in S before they join the total in double, to limit rounding error.
  constexpr int64_t kRowsPerSum = 16 * kStep<S>;
  PerRow<S> loss, weight, softmax_factor;
  LossAndWeight total;
  for (int64_t first = 0; first < padded_rows; first += kRowsPerSum) {
    V loss_sum(0);
    V weight_sum(0);
    for (int64_t r = first; r < min(padded_rows, first + kRowsPerSum); r += kStep<S>) {
      auto sums = tile_sums.load(r);
      if (!job.soft) {
        const V label_logit = load_step(&tile.label_logit[r]);
        const V x = job.softmax ? label_logit : math::log(label_logit);
        const V class_weight = has_label_weight ? load_step(&label_weight[r]) : V(1);
        sums.add_label_class(x, V(target.confidence), class_weight);
      }
      const V is_counted = load_step(&counted[r]) != V(0);
      sums.weight = (target.weight ? sums.weight : V(1)) & is_counted;
      // For probabilities log(exps) is 0, and is not computed.
      const V row_loss = (job.softmax ? sums.loss() : sums.weight * sums.gaps) & is_counted;
      store_step(&loss[r], row_loss);
      store_step(&weight[r], sums.weight);
      store_step(&softmax_factor[r], sums.softmax_factor() & is_counted);
      loss_sum = loss_sum + row_loss;
      weight_sum = weight_sum + sums.weight;
    }
    total.loss += sum_lanes(loss_sum);
    total.weight += sum_lanes(weight_sum);
  }

  const CrossEntropyStatistics& statistics = job.statistics;
  if (job.map.out[0].data) tile.write(job.map.out[0], loss.data);
  if (statistics.max) tile.write_per_row(statistics.max, tile_sums.max);
  if (statistics.softmax_factor) tile.write_per_row(statistics.softmax_factor, softmax_factor);
  if (statistics.weight) tile.write_per_row(statistics.weight, weight);
  return total;
}

template <class S>
void compute_loss(const CrossEntropyJob& job, Context& context) {
  const RowPlan<S> plan(job);
  LossAndWeight batch_totals[TileBatches::kMaxCount];
  sum_all_tiles(plan, context, [&](int64_t batch, const RowTile<S>& tile, const TileSums<S>& sums) {
    batch_totals[batch].add(finish_rows(job, tile, sums));
  });

  LossAndWeight total;
  const TileBatches batches(plan.tiling);
  for (int64_t batch = 0; batch < batches.count; ++batch) total.add(batch_totals[batch]);
  const double mean_factor = job.mean ? math::mean_factor(total.weight) : 1;
  total.loss *= mean_factor;
  if (job.total) scatter(job.total, job.total_dtype, /*offset=*/0, &total.loss, /*n=*/1);
  if (job.statistics.mean_factor) *static_cast<S*>(job.statistics.mean_factor) = mean_factor;
}

// Adds each label's class to its row's sums if this shard holds it, and writes the sums out.
template <class S>
void write_row_sums(const CrossEntropyShardJob& job, const RowTile<S>& tile,
                    const TileSums<S>& tile_sums) {
  PerRow<S> fields[CrossEntropyShardJob::kSumsPerRow];
  for (int64_t r = 0; r < tile.rows; ++r) {
    math::RowSums<S> sums = tile_sums.get(r);
    if (tile.label_class[r] < 0) sums = math::RowSums<S>::of_ignored_row();
    if (!job.soft && tile.holds_label_class(r)) {
      const S x = job.softmax ? tile.label_logit[r] : std::log(tile.label_logit[r]);
      const S class_weight = job.weight ? tile.target.weight[tile.label_class[r]] : S(1);
      sums.add_label_class(x, tile.target.confidence, class_weight);
    }
    sums.for_each_field([&](int field, S value) { fields[field][r] = value; });
  }
  for (int field = 0; field < job.kSumsPerRow; ++field) {
    tile.write_per_row(static_cast<S*>(job.row_sums) + field * job.map.numel, fields[field]);
  }
}

template <class S>
void compute_shard_sums(const CrossEntropyShardJob& job, Context& context) {
  sum_all_tiles(RowPlan<S>(job), context,
                [&](int64_t /*batch*/, const RowTile<S>& tile, const TileSums<S>& sums) {
                  write_row_sums(job, tile, sums);
                });
}

// The gradient is 0 at every other class, and the output comes zeroed.
template <class S>
void write_label_class_gradient(RowTile<S>& tile, const TileGradFactors<S>& factors) {
  tile.read_label_logits();
  tile.for_each_label_element(tile.job.map.out[0], tile.job.out_stride, [&](int64_t r, auto& out) {
    out = math::probability_grad(tile.label_logit[r], /*q=*/S(1), factors.weight[r]);
  });
}

template <class S>
void compute_gradient(const CrossEntropyGradJob& job) {
  const RowPlan<S> plan(job, /*is_backward=*/true);
  const int64_t tasks = plan.tiling.tiles * plan.parts;
  on_threads(plan, tasks, plan.tile_cost() / plan.parts,
             [&](Workspace<S>& work, int64_t begin, int64_t end) {
               RowTile<S>& tile = work.tile;
               TileGradFactors<S>& factors = work.factors;
               for (int64_t task = begin; task < end; ++task) {
                 tile.seek(task / plan.parts);
                 factors.read(tile, job.statistics);
                 if (plan.loop == RowLoop::kLabelClassOnly) {
                   write_label_class_gradient(tile, factors);
                 } else if (plan.loop == RowLoop::kAlongClasses) {
                   work.along_classes().write_gradient(factors, plan.part(task % plan.parts));
                 } else {
                   work.across_rows().write_gradient(factors);
                 }
               }
             });
}

}  // namespace

template <>
void run(const CrossEntropyJob& job, Context& context) {
  if (job.map.dtype == DType::F64) {
    compute_loss<double>(job, context);
  } else {
    compute_loss<float>(job, context);
  }
}

template <>
void run(const CrossEntropyShardJob& job, Context& context) {
  if (job.map.dtype == DType::F64) {
    compute_shard_sums<double>(job, context);
  } else {
    compute_shard_sums<float>(job, context);
  }
}

template <>
void run(const CrossEntropyGradJob& job, Context&) {
  if (job.map.dtype == DType::F64) {
    compute_gradient<double>(job);
  } else {
    compute_gradient<float>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
