// The map loop with one output summed: to a scalar for a loss, or back to an operand's shape.
// No float accumulator takes more than 16 terms before it is folded into a wider sum.
#pragma once

#include "cpu/map/map.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kTermsPerFold = 16;

// Adds the summed output to `sums`: element by element, or with `by_rows` each row's total.
// Returns whether it saw a bad label.
template <class T>
using SumRows = bool (*)(const void* formula, const Rows<T>& rows, int summed, bool by_rows,
                         Acc<T>* sums);

template <class T, class Terms>
TPO_INLINE Acc<T> sum_steps(int64_t n, Terms&& terms) {
  using V = Step<Acc<T>>;
  if (n < kStep<T>) return sum_lanes(clear_spare_lanes(terms(0, n), n));
  Vec<Acc<T>> total(0);
  for (int64_t i = 0; i < n;) {
    V fold(0);
    for (const int64_t end = min(i + kTermsPerFold * kStep<T>, n); i < end; i += kStep<T>) {
      // The last step overlaps the one before.
      const int64_t at = min(i, n - kStep<T>);
      auto step = terms(at, Whole{});
      if (C10_UNLIKELY(at < i))
        step = clear_first_lanes(in_element_order<T>(step, Whole{}), i - at);
      fold = fold + step;
    }
    total = total + (fold.lo + fold.hi);
  }
  return sum_lanes(total);
}

template <class F, class T>
__attribute__((flatten)) bool sum_rows(const void* formula, const Rows<T>& rows, int summed,
                                       bool by_rows, Acc<T>* sums) {
  const int64_t n = rows.length;
  RowStepper<F, T> stepper(formula, rows);
  stepper.sums_first = summed == 0;
  if (!F::kSumsToShape || by_rows) {
    for (const Acc<T>* end = sums + rows.count;; stepper.next_row()) {
      *sums += sum_steps<T>(n, stepper);
      if (++sums == end) break;
    }
  } else {
    for_each_step<T>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
      const auto step = in_element_order<T>(stepper(i, count), count);
      store_step(sums + i, load_step(sums + i) + step);
    });
  }
  return stepper.saw_bad_label();
}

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
      for (int64_t left = n; left > 1; left -= left / 2) {
        const S* __restrict back = rows + (left - left / 2) * inner;
        for (int64_t i = 0; i < left / 2 * inner; ++i) rows[i] += back[i];
      }
      std::memmove(data + o * inner, rows, inner * sizeof(S));
    }
  }
}

// Tiles that feed the same sums form a line. A long line is cut into parts, by shape alone.
struct SumPlan {
  static constexpr int64_t kWantedTasks = 256, kMinPartElements = 32768;

  const Map& map;
  const Operand& target;
  // If dimension 0 is summed and the operands allow, each row of a tile is summed where it lies.
  const bool in_place;
  const Tiling tiling;
  uint32_t kept_dims = 0;
  int64_t lines = 1, line_length = 1, part_length, parts;
  int64_t sums_per_tile = 1;

  SumPlan(const Map& map, bool may_run_in_place)
      : map(map),
        target(map.out[map.summed]),
        in_place(may_run_in_place && target.stride[0] == 0),
        tiling(map, in_place ? 1 : highest_buffered_split(), in_place ? 2 * kTile : kTile) {
    for (int d = 0; d < map.rank; ++d) {
      const bool kept = target.stride[d] != 0;
      kept_dims |= uint32_t(kept) << d;
      if (d >= tiling.split) (kept ? lines : line_length) *= tiling.count[d];
      if (d <= tiling.split && kept) sums_per_tile *= tile_size(d);
    }
    const int64_t least = ceil_div(kMinPartElements, tiling.tile_size());
    parts = min(ceil_div(kWantedTasks, lines), max(line_length / least, int64_t{1}));
    if (parts > 2) parts -= parts % 2;
    part_length = ceil_div(line_length, parts);
    parts = ceil_div(line_length, part_length);
  }

  int highest_buffered_split() const {
    return target.stride[0] == 0 && map.size[0] >= kLongRow ? 0 : kMaxRank;
  }

  // Whether the loop gives a total for each row, which is then all that is left of dimension 0.
  bool by_rows() const { return in_place || sums_per_tile == 1; }

  int64_t tile_size(int d) const { return d == tiling.split ? tiling.chunk : map.size[d]; }

  int64_t columns() const {
    return !by_rows() ? tiling.tile_size() : in_place && tiling.split == 1 ? tiling.chunk : 1;
  }

  template <class S>
  void fold_tile(S* columns) const {
    if (by_rows()) {
      if (sums_per_tile == 1) fold_dimension(columns, 1, this->columns(), 1);
      return;
    }
    int64_t outer = 1, inner = tiling.tile_size();
    for (int d = tiling.split; d >= 0; --d) {
      inner /= tile_size(d);
      if (kept_dims >> d & 1) {
        outer *= tile_size(d);
      } else {
        fold_dimension(columns, outer, tile_size(d), inner);
      }
    }
  }

  void write_line(int64_t line, double* sums) const {
    Tile tile{};
    tile.seek(map, tiling, line, kept_dims);
    int64_t size[kMaxRank] = {1}, stride[kMaxRank] = {1};
    int rank = 0;
    for (int d = 0; d <= tiling.split; ++d) {
      if (!(kept_dims >> d & 1)) continue;
      size[rank] = d == tiling.split ? tile.extent(map, tiling) : map.size[d];
      stride[rank++] = target.stride[d];
    }
    for (int64_t i = 0; i < sums_per_tile; ++i) sums[i] *= map.scale;
    scatter(target.data, target.dtype, tile.offset(map, tiling, target), sums,
            StridedLayout{max(rank, 1), size, stride});
  }
};

template <class T>
__attribute__((noinline)) bool sum_tiles(const Map& map, int inputs, const void* formula,
                                         SumRows<T> rows, Context& context) {
  using S = Acc<T>;
  const SumPlan plan(map, runs_in_place<T>(map, inputs));
  const int64_t width = plan.sums_per_tile, tasks = plan.lines * plan.parts;
  double* const partial =
      plan.parts > 1 ? static_cast<double*>(context.scratch(tasks * width * sizeof(double)))
                     : nullptr;
  std::atomic<bool> bad_label{false};

  parallel(tasks, plan.part_length * plan.tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, plan.tiling, inputs, plan.in_place);
    alignas(64) S columns[kTile + kStep<S>];
    double sums[kTile];
    Tile tile;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t line = task / plan.parts, first = task % plan.parts * plan.part_length;
      const int64_t length = min(plan.part_length, plan.line_length - first);
      tile.seek(map, plan.tiling, line, plan.kept_dims);
      std::fill_n(sums, width, 0.0);
      for (int64_t t = 0; t < length; ++t) {
        if (plan.by_rows() || t % kTermsPerFold == 0)
          std::fill_n(columns, plan.columns() + kStep<S>, S(0));
        tile.seek(map, plan.tiling, first + t, ~plan.kept_dims);
        operands.open(tile);
        if (rows(formula, operands, map.summed, plan.by_rows(), columns)) bad_label = true;
        operands.close();
        if (plan.by_rows() || (t + 1) % kTermsPerFold == 0 || t + 1 == length) {
          plan.fold_tile(columns);
          for (int64_t i = 0; i < width; ++i) sums[i] += columns[i];
        }
      }
      if (partial) {
        std::copy_n(sums, width, partial + task * width);
      } else {
        plan.write_line(line, sums);
      }
    }
  });

  if (partial) {
    parallel(plan.lines, plan.parts * width, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        double* const sums = partial + line * plan.parts * width;
        for (int64_t part = 1; part < plan.parts; ++part) {
          for (int64_t i = 0; i < width; ++i) sums[i] += sums[part * width + i];
        }
        plan.write_line(line, sums);
      }
    });
  }
  return bad_label;
}

template <class F>
void run(const SumJob<F>& job, Context& context) {
  Types::visit_floating(row_dtype(job.map, F::kInputs), [&](auto type) {
    using T = typename decltype(type)::type;
    context.bad_label = sum_tiles<T>(job.map, F::kInputs, &job.formula, sum_rows<F, T>, context);
  });
}

template <class... Job>
void register_formulas(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cpu, run), ...);
}

}  // namespace tpo::CPU_CAPABILITY
