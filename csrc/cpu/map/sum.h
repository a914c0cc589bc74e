// The map loop with one output summed: to a scalar for a loss, or back to an operand's shape.
//
// A dimension is "kept" if the summed output has it, and otherwise "summed". The tiles that differ
// only along summed dimensions feed the same sums, and form a group. A long group is cut into
// parts, and a thread's task is one part of one group:
//
//   1. The formula's results are added into accumulators of the type to compute in: one for each
//      element of a tile, or one for each row if whole rows are summed.
//   2. Every few tiles, the accumulators are folded over the tile's summed dimensions, and added to
//      sums in double. So no float accumulator takes more than kTermsPerFold terms in turn.
//   3. If groups have several parts, a second pass adds up the sums of the parts.
//
// Every cut depends on the shape alone, so the result is the same on any number of threads.
#pragma once

#include "cpu/map/map.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kTermsPerFold = 16;

// The total of n terms, where terms_at(i, count) gives a step of them as load_any_order<T> would.
template <class T, class TermsAt>
TPO_INLINE Acc<T> sum_steps(int64_t n, TermsAt&& terms_at) {
  if (n < kStep<T>) return sum_lanes(clear_spare_lanes(terms_at(0, n), n));
  Vec<Acc<T>> total(0);
  for (int64_t i = 0; i < n;) {
    Step<Acc<T>> subtotal(0);
    const int64_t fold_end = min(i + kTermsPerFold * kStep<T>, n);
    for (; i < fold_end; i += kStep<T>) {
      // The last step is moved back to end at n, and the terms that it repeats are cleared.
      const int64_t start = min(i, n - kStep<T>);
      auto terms = terms_at(start, Whole{});
      if (C10_UNLIKELY(start < i)) {
        terms = clear_first_lanes(in_element_order<T>(terms, Whole{}), i - start);
      }
      subtotal = subtotal + terms;
    }
    total = total + (subtotal.lo + subtotal.hi);
  }
  return sum_lanes(total);
}

// Applies a formula to the rows of one tile, and adds its summed output to the accumulators: each
// row's total with `sums_whole_rows`, and otherwise each element of the tile's only row.
// Returns whether it saw a bad label.
template <class F, class T>
__attribute__((flatten)) bool sum_rows(const void* formula, const DenseRows<T>& rows,
                                       int summed_output, bool sums_whole_rows,
                                       Acc<T>* accumulators) {
  const int64_t n = rows.length;
  [[maybe_unused]] const FlushDenormalsIf<F::kUnderflows> flush;
  RowStepper<F, T> stepper(formula, rows, summed_output);
  if (!F::kSumsToShape || sums_whole_rows) {
    const Acc<T>* const end = accumulators + rows.count;
    for (Acc<T>* row_total = accumulators;; stepper.next_row()) {
      *row_total += sum_steps<T>(n, stepper);
      if (++row_total == end) break;
    }
  } else {
    for_each_step<T>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
      const auto terms = in_element_order<T>(stepper(i, count), count);
      store_step(accumulators + i, load_step(accumulators + i) + terms);
    });
  }
  return stepper.saw_bad_label();
}

// sum_rows<F, T> for some formula F.
template <class T>
using SumRows = bool (*)(const void* formula, const DenseRows<T>& rows, int summed_output,
                         bool sums_whole_rows, Acc<T>* accumulators);

// Sums dense (outer, n, inner) over n, leaving dense (outer, inner) at the front.
template <class S>
void fold_dimension(S* data, int64_t outer, int64_t n, int64_t inner) {
  for (int64_t o = 0; o < outer; ++o) {
    S* rows = data + o * n * inner;
    if (inner == 1 && n < kStep<S>) {
      S total = rows[0];
      for (int64_t i = 1; i < n; ++i) total += rows[i];
      data[o] = total;
    } else if (inner == 1) {
      data[o] = sum_steps<S>(n, [&](int64_t i, auto) TPO_LAMBDA { return load_step(rows + i); });
    } else {
      // Pairwise: the back half of the rows is added to the front half, until one row remains.
      for (int64_t remaining = n; remaining > 1; remaining -= remaining / 2) {
        const int64_t half = remaining / 2;
        const S* __restrict back_half = rows + (remaining - half) * inner;
        for (int64_t i = 0; i < half * inner; ++i) rows[i] += back_half[i];
      }
      std::memmove(data + o * inner, rows, inner * sizeof(S));
    }
  }
}

// How a Map with a summed output is cut into tiles, groups and parts.
struct SumPlan {
  // Groups are cut until there are this many tasks, unless the parts would get too small.
  static constexpr int64_t kWantedTasks = 256;
  static constexpr int64_t kMinPartElements = 32768;

  const Map& map;
  const Operand& target;  // the summed output
  // If dimension 0 is summed and the operands allow, each row of a tile is summed where it lies.
  const bool in_place;
  const Tiling tiling;
  uint32_t kept_dims = 0;  // a bit for each
  int64_t groups = 1;
  int64_t tiles_per_group = 1;
  int64_t tiles_per_part;
  int64_t parts;  // of each group
  int64_t sums_per_group = 1;

  SumPlan(const Map& map, bool may_run_in_place)
      : map(map),
        target(map.out[map.summed_output]),
        in_place(may_run_in_place && target.stride[0] == 0),
        tiling(map, max_split(), /*capacity=*/in_place ? 2 * kTile : kTile) {
    for (int d = 0; d < map.rank; ++d) {
      if (target.stride[d] != 0) {
        kept_dims |= uint32_t{1} << d;
        if (d >= tiling.split) groups *= tiling.count[d];
        if (d <= tiling.split) sums_per_group *= tile_size(d);
      } else if (d >= tiling.split) {
        tiles_per_group *= tiling.count[d];
      }
    }
    const int64_t min_tiles_per_part = ceil_div(kMinPartElements, tiling.tile_size());
    const int64_t max_parts = max(tiles_per_group / min_tiles_per_part, int64_t{1});
    int64_t wanted_parts = min(ceil_div(kWantedTasks, groups), max_parts);
    if (wanted_parts > 2) wanted_parts -= wanted_parts % 2;  // an even number is easier to share
    tiles_per_part = ceil_div(tiles_per_group, wanted_parts);
    parts = ceil_div(tiles_per_group, tiles_per_part);
  }

  // Whether the loop gives a total for each row, which is then all that is left of dimension 0.
  bool sums_whole_rows() const { return in_place || sums_per_group == 1; }

  int64_t accumulator_count() const {
    if (!sums_whole_rows()) return tiling.tile_size();
    const bool has_many_rows = in_place && tiling.split == 1;
    return has_many_rows ? tiling.chunk : 1;
  }

  // Sums the accumulators over a tile's summed dimensions, leaving sums_per_group at the front.
  template <class S>
  void fold(S* accumulators) const {
    if (sums_whole_rows()) {
      if (sums_per_group == 1) {
        fold_dimension(accumulators, /*outer=*/1, accumulator_count(), /*inner=*/1);
      }
      return;
    }
    int64_t outer = 1;
    int64_t inner = tiling.tile_size();
    for (int d = tiling.split; d >= 0; --d) {
      inner /= tile_size(d);
      if (is_kept(d)) {
        outer *= tile_size(d);
      } else {
        fold_dimension(accumulators, outer, tile_size(d), inner);
      }
    }
  }

  // Scales a group's finished sums, and writes them to the output.
  void write_group(int64_t group, double* sums) const {
    Tile tile{};
    tile.seek(map, tiling, group, kept_dims);
    // The layout of the tile's kept dimensions. If it has none, that is a single element.
    int64_t size[kMaxRank] = {1};
    int64_t stride[kMaxRank] = {1};
    int rank = 0;
    for (int d = 0; d <= tiling.split; ++d) {
      if (!is_kept(d)) continue;
      size[rank] = d == tiling.split ? tile.extent(map, tiling) : map.size[d];
      stride[rank] = target.stride[d];
      ++rank;
    }
    for (int64_t i = 0; i < sums_per_group; ++i) sums[i] *= map.scale;
    scatter(target.data, target.dtype, tile.offset(map, tiling, target), sums,
            StridedLayout{.rank = max(rank, 1), .size = size, .stride = stride});
  }

 private:
  int max_split() const {
    if (in_place) return 1;
    // A tile within one long summed row needs only one accumulator.
    const bool sums_long_rows = target.stride[0] == 0 && map.size[0] >= kLongRow;
    return sums_long_rows ? 0 : kMaxRank;
  }

  bool is_kept(int d) const { return (kept_dims >> d) & 1; }

  // A full tile's size along a dimension up to `split`.
  int64_t tile_size(int d) const { return d == tiling.split ? tiling.chunk : map.size[d]; }
};

// Steps 1 and 2: sets `sums` to the sums of one part. Returns whether it saw a bad label.
template <class T>
TPO_INLINE bool sum_part(const SumPlan& plan, int64_t group, int64_t part, const void* formula,
                         SumRows<T> run_rows, TileOperands<T>& operands, double* sums) {
  using S = Acc<T>;
  const Map& map = plan.map;
  const int64_t sum_count = plan.sums_per_group;
  const int64_t first_tile = part * plan.tiles_per_part;
  const int64_t tiles = min(plan.tiles_per_part, plan.tiles_per_group - first_tile);
  const bool whole_rows = plan.sums_whole_rows();
  alignas(kCacheLine) S accumulators[kTile + kStep<S>];  // a partial last step is stored whole
  bool bad_label = false;
  Tile tile;
  tile.seek(map, plan.tiling, group, plan.kept_dims);
  std::fill_n(sums, sum_count, 0.0);
  for (int64_t t = 0; t < tiles; ++t) {
    // A row's total already holds many terms, so it is folded after every tile.
    const bool starts_fold = whole_rows || t % kTermsPerFold == 0;
    const bool ends_fold = whole_rows || (t + 1) % kTermsPerFold == 0 || t + 1 == tiles;
    if (starts_fold) std::fill_n(accumulators, plan.accumulator_count() + kStep<S>, S(0));
    tile.seek(map, plan.tiling, first_tile + t, ~plan.kept_dims);
    operands.open(tile);
    bad_label |= run_rows(formula, operands, map.summed_output, whole_rows, accumulators);
    operands.close();
    allow_interruption(plan.tiling.tile_size());
    if (ends_fold) {
      plan.fold(accumulators);
      for (int64_t i = 0; i < sum_count; ++i) sums[i] += accumulators[i];
    }
  }
  return bad_label;
}

// Step 3: adds up dense (groups, parts, sums_per_group) over the parts, and writes the output.
__attribute__((noinline)) inline void combine_parts(const SumPlan& plan, double* part_sums) {
  const int64_t sum_count = plan.sums_per_group;
  parallel(plan.groups, plan.parts * sum_count, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      double* const sums = part_sums + group * plan.parts * sum_count;
      for (int64_t part = 1; part < plan.parts; ++part) {
        for (int64_t i = 0; i < sum_count; ++i) sums[i] += sums[part * sum_count + i];
      }
      plan.write_group(group, sums);
    }
  });
}

// The driver that all formulas share. Returns whether it saw a bad label.
template <class T>
__attribute__((noinline)) bool sum_tiles(const Map& map, int inputs, const void* formula,
                                         SumRows<T> run_rows, Context& context) {
  const SumPlan plan(map, runs_in_place<T>(map, inputs));
  const int64_t sum_count = plan.sums_per_group;
  const int64_t tasks = plan.groups * plan.parts;
  double* const part_sums =
      plan.parts > 1 ? context.scratch_for<double>(tasks * sum_count) : nullptr;
  std::atomic<bool> bad_label{false};

  parallel(tasks, plan.tiles_per_part * plan.tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, plan.tiling, inputs, plan.in_place);
    const HeapArray<double> sum_array(sum_count);
    double* const sums = sum_array.data();
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / plan.parts;
      const int64_t part = task % plan.parts;
      if (sum_part<T>(plan, group, part, formula, run_rows, operands, sums)) bad_label = true;
      if (part_sums) {
        std::copy_n(sums, sum_count, part_sums + task * sum_count);
      } else {
        plan.write_group(group, sums);
      }
    }
  });
  if (part_sums) combine_parts(plan, part_sums);
  return bad_label;
}

template <class F>
void run(const SumJob<F>& job, Context& context) {
  Types::visit_floating(row_dtype(job.map, F::kInputs), [&](auto type) {
    using T = typename decltype(type)::type;
    context.bad_label = sum_tiles<T>(job.map, F::kInputs, &job.formula, sum_rows<F, T>, context);
  });
}

// Compiles and registers the kernel of each MapJob and SumJob in a list.
template <class... Job>
void register_formulas(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cpu, run), ...);
}

}  // namespace tpo::CPU_CAPABILITY
