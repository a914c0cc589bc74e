// The map loop on the CPU: a formula over strided, broadcast operands of mixed dtypes.
//
// It has three levels:
//   map_tiles    shares the tiles among threads, and presents each as dense rows
//   map_rows     walks those rows a step at a time
//   RowStepper   loads one step of each input, applies the formula and stores the results
//
// Only the last two are compiled for each formula. The first takes the formula as a void pointer.
#pragma once

#include <atomic>
#include <utility>

#include "cpu/common/any_order.h"
#include "cpu/common/denormals.h"
#include "cpu/map/tile_operands.h"
#include "math/formula.h"

namespace tpo::CPU_CAPABILITY {

template <class F, class... V>
TPO_LONG_FORMULA auto evaluate_long_formula(const F& formula, const V&... inputs) {
  return formula(inputs...);
}

// The long formulas are the losses and their gradients, which are those with a label.
template <class F, class... V>
TPO_INLINE auto evaluate_formula(const F& formula, const V&... inputs) {
  if constexpr (F::kLabelInput == math::kNoInput) {
    return formula(inputs...);
  } else {
    return evaluate_long_formula(formula, inputs...);
  }
}

// Which inputs are uniform (see tile_operands.h), for a loop that is compiled for one case.
enum class UniformInputs { kFoundAtRunTime, kNeither, kFirst, kSecond };

// Applies a formula to one step of a row at a time. It is a local of the row loop, so that the
// formula's constants and the pointers stay in registers.
template <class F, class T, UniformInputs Uniform = UniformInputs::kFoundAtRunTime>
class RowStepper {
  using S = Acc<T>;
  // Only map_arithmetic_rows() fixes the uniform inputs, and its one output is always stored.
  static constexpr bool kIsSpecialised = Uniform != UniformInputs::kFoundAtRunTime;

 public:
  RowStepper(const void* formula, const DenseRows<T>& rows, int summed_output = kNoOutput)
      : returns_first_(summed_output == 0),
        streams_(rows.streams),
        formula_(*static_cast<const F*>(formula)) {
    for (int k = 0; k < F::kInputs; ++k) {
      uniform_[k] = is_uniform(rows, k);
      in_[k] = rows.in[k];
      in_stride_[k] = uniform_[k] ? 0 : rows.row_stride[k];
      values_[k] = rows.values[k];
      value_stride_[k] = uniform_[k] ? rows.row_stride[k] : 0;
      row_value_[k] = Vec<S>(uniform_[k] ? *values_[k] : 0);
    }
    for (int k = 0; k < F::kOutputs; ++k) {
      out_[k] = rows.out[k];
      out_stride_[k] = rows.out[k] ? rows.length : 0;
    }
  }

  // Must not be called after the last row, because it reads the next row's uniform values.
  TPO_INLINE void next_row() {
    for (int k = 0; k < F::kInputs; ++k) {
      in_[k] += in_stride_[k];
      values_[k] += value_stride_[k];
      if (uniform_[k] && k != F::kScalarInput) row_value_[k] = Vec<S>(*values_[k]);
    }
    for (int k = 0; k < F::kOutputs; ++k) out_[k] += out_stride_[k];
  }

  // Computes the step at element i of the current row, and stores the outputs that have a pointer.
  // Returns the summed output, in the lane order of load_any_order.
  template <class Count>
  TPO_INLINE Step<S> operator()(int64_t i, Count count) {
    return compute_step(i, count, std::make_index_sequence<F::kInputs>{});
  }

  // How far the output's row starts past a multiple of a vector, in elements.
  TPO_INLINE int64_t misalignment() const { return uintptr_t(out_[0]) / sizeof(T) % kLanes<T>; }

  bool saw_bad_label() const { return F::kChecksLabels && any_lane(rejected_); }

 private:
  static TPO_INLINE bool is_uniform(const DenseRows<T>& rows, int k) {
    if (Uniform == UniformInputs::kNeither) return false;
    if (Uniform == UniformInputs::kFirst) return k == 0;
    if (Uniform == UniformInputs::kSecond) return k == 1;
    return k == F::kScalarInput || !rows.in[k];
  }

  template <int K, class Count>
  TPO_INLINE Step<S> load_input(int64_t i, Count count) const {
    if (K == F::kScalarInput || uniform_[K]) return {row_value_[K], row_value_[K]};
    // Plain arithmetic with no conversion keeps enough loads in flight by itself.
    constexpr bool kIsShortLoop = kIsSpecialised && std::is_same_v<T, S>;
    if (std::is_same_v<Count, Whole> && !kIsShortLoop && reads_ahead_) read_ahead(in_[K] + i);
    return load_any_order(in_[K] + i, count);
  }

  template <class Count>
  TPO_INLINE void store_output(T* to, const Step<S>& values, Count count) const {
    if constexpr (std::is_same_v<Count, Whole>) {
      if (streams_ && is_aligned_to(sizeof(Vec<S>), to)) return stream_any_order(to, values);
    }
    store_any_order(to, values, count);
  }

  template <class Count, size_t... K>
  TPO_INLINE Step<S> compute_step(int64_t i, Count count, std::index_sequence<K...>) {
    const Step<S> in[] = {load_input<K>(i, count)...};
    if constexpr (F::kChecksLabels) rejected_ = rejected_ | formula_.rejects(in[K]...);
    const auto result = evaluate_formula(formula_, in[K]...);
    if constexpr (F::kOutputs == 1) {
      if (kIsSpecialised || out_[0]) store_output(out_[0] + i, result, count);
      return result;
    } else {
      if (out_[0]) store_output(out_[0] + i, result.first, count);
      if (out_[1]) store_output(out_[1] + i, result.second, count);
      if (returns_first_) return result.first;
      return result.second;
    }
  }

  bool returns_first_;  // of two outputs
  const bool streams_;
  const bool reads_ahead_ = gains_from_reading_ahead();
  const F formula_;
  const T* in_[F::kInputs];
  bool uniform_[F::kInputs];
  const S* values_[F::kInputs];
  // From one row to the next. The stride of a pointer that is not in use is 0.
  int64_t in_stride_[F::kInputs];
  int64_t value_stride_[F::kInputs];
  int64_t out_stride_[F::kOutputs];
  Vec<S> row_value_[F::kInputs];  // of a uniform input, in every lane
  T* out_[F::kOutputs];
  Step<S> rejected_{0};  // a mask of the lanes that have held a bad label
};

// Whether a formula is an instruction or two on a pair of inputs, such as x + y.
template <class F>
constexpr bool kIsArithmetic = F::kBroadcasts && F::kInputs == 2;

// The shortest rows that a formula takes in place.
template <class F, class T>
constexpr int64_t kMinRowLength =
    kIsArithmetic<F> && std::is_same_v<T, Acc<T>> ? kLanes<T> : kStep<T>;

// map_rows for an arithmetic formula, beside which the general loop's own tests would count. The
// rows have at least kMinRowLength elements.
template <class F, class T, UniformInputs Uniform>
__attribute__((noinline, flatten)) bool map_arithmetic_rows(const void* formula,
                                                            const DenseRows<T>& rows) {
  const int64_t last_step = rows.length - kStep<T>;
  RowStepper<F, T, Uniform> stepper(formula, rows);
  if constexpr (kMinRowLength<F, T> < kStep<T>) {
    if (last_step < 0) {
      // A row that is shorter than a step is covered by two vectors that overlap.
      const Halves halves{.second_offset = last_step + kLanes<T>};
      for (int64_t rows_left = rows.count;; stepper.next_row()) {
        stepper(0, halves);
        if (--rows_left == 0) return stepper.saw_bad_label();
      }
    }
  }
  for (int64_t rows_left = rows.count;; stepper.next_row()) {
    int64_t i = 0;
    if (std::is_same_v<T, Acc<T>> && last_step > 0) {
      // The second step overlaps the first, so that no later store straddles two cache lines.
      stepper(0, Whole{});
      i = kStep<T> - stepper.misalignment();
    }
    for (; i < last_step; i += kStep<T>) stepper(i, Whole{});
    stepper(last_step, Whole{});
    if (--rows_left == 0) return stepper.saw_bad_label();
  }
}

// Applies a formula to the rows of one tile. Returns whether it saw a bad label.
template <class F, class T>
__attribute__((flatten)) bool map_rows(const void* formula, const DenseRows<T>& rows) {
  const int64_t n = rows.length;
  if constexpr (kIsArithmetic<F>) {
    if (n >= kMinRowLength<F, T>) {
      const bool x_varies = rows.in[0] != nullptr;
      const bool y_varies = rows.in[1] != nullptr;
      if (x_varies && y_varies) {
        return map_arithmetic_rows<F, T, UniformInputs::kNeither>(formula, rows);
      }
      if (x_varies) return map_arithmetic_rows<F, T, UniformInputs::kSecond>(formula, rows);
      if (y_varies) return map_arithmetic_rows<F, T, UniformInputs::kFirst>(formula, rows);
    }
  }
  [[maybe_unused]] const FlushDenormalsIf<F::kUnderflows> flush;
  RowStepper<F, T> stepper(formula, rows);
  for (int64_t rows_left = rows.count;; stepper.next_row()) {
    cover_with_steps<T>(n, stepper);
    if (--rows_left == 0) break;
  }
  return stepper.saw_bad_label();
}

// map_rows<F, T> for some formula F.
template <class T>
using MapRows = bool (*)(const void* formula, const DenseRows<T>& rows);

// Returns whether it saw a bad label.
template <class T>
__attribute__((noinline)) bool map_tiles(const Map& map, int inputs, const void* formula,
                                         MapRows<T> run_rows, int64_t min_row_length) {
  const bool in_place = runs_in_place<T>(map, inputs, min_row_length);
  const Tiling tiling =
      in_place ? in_place_tiling(map) : Tiling(map, /*max_split=*/kMaxRank, kTile);
  std::atomic<bool> bad_label{false};
  parallel(tiling.tiles, tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, tiling, inputs, in_place);
    Tile tile;
    tile.seek(map, tiling, begin, Tile::kAllDims);
    for (int64_t number = begin; number < end; ++number) {
      operands.open(tile);
      if (run_rows(formula, operands)) bad_label = true;
      operands.close();
      tile.advance(map, tiling);
    }
  });
  return bad_label;
}

template <class F>
void run(const MapJob<F>& job, Context& context) {
  Types::visit_floating(row_dtype(job.map, F::kInputs), [&](auto type) {
    using T = typename decltype(type)::type;
    context.bad_label =
        map_tiles<T>(job.map, F::kInputs, &job.formula, map_rows<F, T>, kMinRowLength<F, T>);
  });
}

}  // namespace tpo::CPU_CAPABILITY
