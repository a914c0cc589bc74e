// The map loop with one output summed: to a scalar for a loss, or back to an operand's shape.
// No float accumulator takes more than 16 terms before it is folded into a wider sum.
#pragma once

#include "cpu/map.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kTermsPerFold = 16;

template <class S>
struct RowSum {
  S total;
  bool bad_label;
};

// Adds the summed output to `columns` element by element, or without them returns its total.
template <class T>
using SumRow = RowSum<Acc<T>> (*)(const void* formula, const Row<T>& row, int64_t n, int summed,
                                  Acc<T>* columns);

template <class T, class Terms>
TPO_INLINE Acc<T> sum_steps(int64_t n, Terms&& terms) {
  using V = Vec<Acc<T>>;
  const int64_t whole = n - n % kStep<T>;
  V total(0);
  for (int64_t i = 0; i < whole;) {
    V lo(0), hi(0);
    for (const int64_t end = lesser(i + kTermsPerFold * kStep<T>, whole); i < end; i += kStep<T>) {
      const auto step = terms(i, Whole{});
      lo = lo + step.lo;
      hi = hi + step.hi;
    }
    total = total + (lo + hi);
  }
  if (whole < n) {
    const auto step = fill_spare_lanes(terms(whole, n - whole), n - whole);
    total = total + (step.lo + step.hi);
  }
  return sum_lanes(total);
}

template <class F, class T>
__attribute__((flatten)) RowSum<Acc<T>> sum_row(const void* formula, const Row<T>& row, int64_t n,
                                                int summed, Acc<T>* columns) {
  RowStepper<F, T> stepper(formula, row);
  stepper.sums_first = summed == 0;
  if (!F::kSumsToShape || !columns) {
    const Acc<T> total = sum_steps<T>(n, stepper);
    return {total, stepper.saw_bad_label()};
  }
  for_each_step<T>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
    const auto step = in_element_order<T>(stepper(i, count), count);
    const auto sums = load_step(columns + i);
    store_step(columns + i, {sums.lo + step.lo, sums.hi + step.hi});
  });
  return {0, stepper.saw_bad_label()};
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
      // The tail is read whole: the buffer is padded, and sum_steps clears the spare lanes.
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
  static constexpr int64_t kWantedTasks = 256, kMinPartElements = 65536;

  const Map& map;
  const Operand& target;
  Tiling tiling;
  uint32_t kept_dims = 0;
  int64_t lines = 1, line_length = 1, part_length, parts;
  int64_t sums_per_tile = 1;

  explicit SumPlan(const Map& map)
      : map(map),
        target(map.out[map.summed]),
        tiling(map, target.stride[0] == 0 && map.size[0] >= kLongRow, kTile) {
    for (int d = 0; d < map.rank; ++d) {
      const bool kept = target.stride[d] != 0;
      kept_dims |= uint32_t(kept) << d;
      if (d >= tiling.split) (kept ? lines : line_length) *= tiling.count[d];
      if (d <= tiling.split && kept) sums_per_tile *= tile_size(d);
    }
    part_length = greater(ceil_div(line_length, ceil_div(kWantedTasks, lines)),
                          ceil_div(kMinPartElements, tiling.tile_size()));
    part_length = lesser(part_length, line_length);
    parts = ceil_div(line_length, part_length);
  }

  int64_t tile_size(int d) const { return d == tiling.split ? tiling.chunk : map.size[d]; }

  template <class S>
  void fold_tile(S* columns) const {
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
            Box{greater(rank, 1), size, stride});
  }
};

template <class T>
__attribute__((noinline)) bool sum_tiles(const Map& map, int inputs, const void* formula,
                                         SumRow<T> row, Context& context) {
  using S = Acc<T>;
  const SumPlan plan(map);
  const int64_t width = plan.sums_per_tile, tasks = plan.lines * plan.parts;
  double* const partial =
      plan.parts > 1 ? static_cast<double*>(context.scratch(tasks * width * sizeof(double)))
                     : nullptr;
  std::atomic<bool> bad_label{false};

  parallel(tasks, plan.part_length * plan.tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, plan.tiling, inputs);
    alignas(64) S column_buffer[kTile + kStep<S>];
    S* const columns = width > 1 ? column_buffer : nullptr;
    double sums[kTile];
    Tile tile;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t line = task / plan.parts, first = task % plan.parts * plan.part_length;
      const int64_t length = lesser(plan.part_length, plan.line_length - first);
      tile.seek(map, plan.tiling, line, plan.kept_dims);
      std::fill_n(sums, width, 0.0);
      for (int64_t t = 0; t < length; ++t) {
        if (columns && t % kTermsPerFold == 0) {
          std::fill_n(columns, plan.tiling.tile_size() + kStep<S>, S(0));
        }
        tile.seek(map, plan.tiling, first + t, ~plan.kept_dims);
        const int64_t n = operands.open(tile);
        const RowSum<S> result = row(formula, operands, n, map.summed, columns);
        operands.close(n);
        if (result.bad_label) bad_label = true;
        if (!columns) {
          sums[0] += result.total;
        } else if ((t + 1) % kTermsPerFold == 0 || t + 1 == length) {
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
    context.bad_label = sum_tiles<T>(job.map, F::kInputs, &job.formula, sum_row<F, T>, context);
  });
}

template <class... Job>
void register_formulas(JobList<Job...>) {
  (register_kernel<Job>(&KernelSlot::cpu, run), ...);
}

}  // namespace tpo::CPU_CAPABILITY
