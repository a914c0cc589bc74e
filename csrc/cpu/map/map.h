// The map loop: a formula over strided, broadcast operands of mixed dtypes.
#pragma once

#include <atomic>
#include <utility>

#include "cpu/common/any_order.h"
#include "cpu/map/tile_operands.h"

namespace tpo::CPU_CAPABILITY {

template <class F, class... V>
TPO_LONG_FORMULA auto loss_of(const F& loss, const V&... inputs) {
  return loss(inputs...);
}

// A formula on one step of dense operands. It is a local of the row loop, so that the formula's
// constants and the pointers stay in registers.
// Bit k of `Uniform` says that input k does not change along a row; -1 leaves that to run time.
template <class F, class T, int Uniform = -1>
class RowStepper {
  using S = Acc<T>;

 public:
  RowStepper(const void* formula, const Rows<T>& rows) : formula_(*static_cast<const F*>(formula)) {
    for (int k = 0; k < F::kInputs; ++k) {
      uniform_[k] = Uniform >= 0 ? Uniform >> k & 1 : k == F::kScalar || !rows.in[k];
      in_[k] = rows.in[k], in_stride_[k] = uniform_[k] ? 0 : rows.stride[k];
      values_[k] = rows.values[k], value_stride_[k] = uniform_[k] ? rows.stride[k] : 0;
      value_[k] = Vec<S>(uniform_[k] ? *values_[k] : 0);
    }
    for (int k = 0; k < F::kOutputs; ++k) {
      out_[k] = rows.out[k], out_stride_[k] = rows.out[k] ? rows.length : 0;
    }
  }

  TPO_INLINE void next_row() {
    for (int k = 0; k < F::kInputs; ++k) {
      in_[k] += in_stride_[k], values_[k] += value_stride_[k];
      if (uniform_[k] && k != F::kScalar) value_[k] = Vec<S>(*values_[k]);
    }
    for (int k = 0; k < F::kOutputs; ++k) out_[k] += out_stride_[k];
  }

  // Stores the outputs that have a pointer, and returns the other one for summing.
  template <class Count>
  TPO_INLINE Step<S> operator()(int64_t i, Count count) {
    return step(i, count, std::make_index_sequence<F::kInputs>{});
  }

  // How far the output's row starts past a multiple of a vector, in elements.
  TPO_INLINE int64_t misalignment() const { return uintptr_t(out_[0]) / sizeof(T) % kLanes<T>; }

  bool saw_bad_label() const { return F::kChecksLabels && any_lane(rejected_); }

  bool sums_first = false;

 private:
  template <int K, class Count>
  TPO_INLINE Step<S> input(int64_t i, Count count) const {
    if (K == F::kScalar || uniform_[K]) return {value_[K], value_[K]};
    // A lean loop keeps enough loads in flight by itself.
    constexpr bool is_lean = Uniform >= 0 && std::is_same_v<T, S>;
    if constexpr (std::is_same_v<Count, Whole> && !is_lean) read_ahead(in_[K] + i);
    return load_any_order(in_[K] + i, count);
  }

  template <class Count, size_t... K>
  TPO_INLINE Step<S> step(int64_t i, Count count, std::index_sequence<K...>) {
    const Step<S> in[] = {input<K>(i, count)...};
    if constexpr (F::kChecksLabels) rejected_ = rejected_ | formula_.rejects(in[K]...);
    const auto result = F::kLabel < 0 ? formula_(in[K]...) : loss_of(formula_, in[K]...);
    if constexpr (F::kOutputs == 1) {
      if (Uniform >= 0 || out_[0]) store_any_order(out_[0] + i, result, count);
      return result;
    } else {
      if (out_[0]) store_any_order(out_[0] + i, result.first, count);
      if (out_[1]) store_any_order(out_[1] + i, result.second, count);
      if (sums_first) return result.first;
      return result.second;
    }
  }

  const F formula_;
  const T* in_[F::kInputs];
  bool uniform_[F::kInputs];
  const S* values_[F::kInputs];
  int64_t in_stride_[F::kInputs], value_stride_[F::kInputs], out_stride_[F::kOutputs];
  Vec<S> value_[F::kInputs];
  T* out_[F::kOutputs];
  Step<S> rejected_{0};
};

// Returns whether it saw a bad label.
template <class T>
using MapRows = bool (*)(const void* formula, const Rows<T>& rows);

template <class F>
constexpr bool kIsLean = F::kBroadcasts && F::kInputs == 2;

// The shortest rows that a formula takes in place.
template <class F, class T>
constexpr int64_t kLeastRow = kIsLean<F> && std::is_same_v<T, Acc<T>> ? kLanes<T> : kStep<T>;

// For a formula of an instruction or two, beside which the loop's own tests would count.
template <class F, class T, int Uniform>
__attribute__((noinline, flatten)) bool map_lean_rows(const void* formula, const Rows<T>& rows) {
  const int64_t last = rows.length - kStep<T>;
  RowStepper<F, T, Uniform> stepper(formula, rows);
  if constexpr (kLeastRow<F, T> < kStep<T>) {
    for (int64_t left = rows.count; last < 0; stepper.next_row()) {
      stepper(0, Halves{last + kLanes<T>});
      if (--left == 0) return stepper.saw_bad_label();
    }
  }
  for (int64_t left = rows.count;; stepper.next_row()) {
    int64_t i = 0;
    if (std::is_same_v<T, Acc<T>> && last > 0) {
      // The second step overlaps the first, so that no later store straddles two cache lines.
      stepper(0, Whole{});
      i = kStep<T> - stepper.misalignment();
    }
    for (; i < last; i += kStep<T>) stepper(i, Whole{});
    stepper(last, Whole{});
    if (--left == 0) return stepper.saw_bad_label();
  }
}

template <class F, class T>
__attribute__((flatten)) bool map_rows(const void* formula, const Rows<T>& rows) {
  const int64_t n = rows.length;
  if constexpr (kIsLean<F>) {
    if (n >= kLeastRow<F, T> && rows.in[0]) {
      return (rows.in[1] ? map_lean_rows<F, T, 0> : map_lean_rows<F, T, 2>)(formula, rows);
    }
    if (n >= kLeastRow<F, T> && rows.in[1]) return map_lean_rows<F, T, 1>(formula, rows);
  }
  RowStepper<F, T> stepper(formula, rows);
  for (int64_t left = rows.count;; stepper.next_row()) {
    cover_with_steps<T>(n, stepper);
    if (--left == 0) break;
  }
  return stepper.saw_bad_label();
}

// Only the rows are compiled for each formula; this driver is shared.
template <class T>
__attribute__((noinline)) bool map_tiles(const Map& map, int inputs, const void* formula,
                                         MapRows<T> rows, int64_t least_row) {
  const bool in_place = runs_in_place<T>(map, inputs, least_row);
  const Tiling tiling = in_place ? in_place_tiling(map) : Tiling(map, kMaxRank, kTile);
  std::atomic<bool> bad_label{false};
  parallel(tiling.tiles, tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, tiling, inputs, in_place);
    Tile tile;
    tile.seek(map, tiling, begin, ~0u);
    for (int64_t number = begin; number < end; ++number, tile.advance(map, tiling)) {
      operands.open(tile);
      if (rows(formula, operands)) bad_label = true;
      operands.close();
    }
  });
  return bad_label;
}

template <class F>
void run(const MapJob<F>& job, Context& context) {
  Types::visit_floating(row_dtype(job.map, F::kInputs), [&](auto type) {
    using T = typename decltype(type)::type;
    context.bad_label =
        map_tiles<T>(job.map, F::kInputs, &job.formula, map_rows<F, T>, kLeastRow<F, T>);
  });
}

}  // namespace tpo::CPU_CAPABILITY
