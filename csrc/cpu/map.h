// The map loop: a formula over strided, broadcast operands of mixed dtypes.
#pragma once

#include <atomic>
#include <utility>

#include "cpu/tiles.h"
#include "math/primitives.h"

namespace tpo::CPU_CAPABILITY {

// A pointwise formula does not care which lane holds which element. So whole steps of bfloat16 are
// split into even and odd elements, which takes shifts and masks but no shuffle.
template <class T, class Count>
constexpr bool kSplitsLanes = std::is_same_v<T, c10::BFloat16> && std::is_same_v<Count, Whole>;

template <class T, class Count>
TPO_INLINE Step<Acc<T>> load_any_order(const T* from, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    using Bits = Vec<int32_t>;
    const Bits pairs = Bits::loadu(from);
    return {at::vec::cast<float>(pairs << Bits(16)), at::vec::cast<float>(pairs & Bits(~0xffff))};
  } else {
    return load_step(from, count);
  }
}

// Rounds to nearest even. A NaN needs no care: it came from bfloat16 inputs or is the processor's
// own, so its low half is 0 and nothing carries.
template <class T, class Count>
TPO_INLINE void store_any_order(T* to, const Step<Acc<T>>& step, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    using Bits = Vec<int32_t>;
    const auto rounded = [](const Vec<float>& values) TPO_LAMBDA {
      const Bits bits = at::vec::cast<int32_t>(values);
      return bits + Bits(0x7fff) + ((bits >> Bits(16)) & Bits(1));
    };
    (((rounded(step.lo) >> Bits(16)) & Bits(0xffff)) | (rounded(step.hi) & Bits(~0xffff)))
        .store(to);
  } else {
    store_step(to, step, count);
  }
}

template <class T, class Count>
TPO_INLINE Step<Acc<T>> in_element_order(const Step<Acc<T>>& step, Count count) {
  if constexpr (kSplitsLanes<T, Count>) {
    const auto [lo, hi] = at::vec::interleave2(step.lo, step.hi);
    return {lo, hi};
  } else {
    return fill_spare_lanes(step, count);
  }
}

// A formula on one step of dense operands. It is a local of the row loop, so that the formula's
// constants and the pointers stay in registers.
template <class F, class T>
class RowStepper {
  using S = Acc<T>;

 public:
  RowStepper(const void* formula, const Row<T>& row) : formula_(*static_cast<const F*>(formula)) {
    for (int k = 0; k < F::kInputs; ++k) in_[k] = row.in[k], mask_[k] = row.mask[k];
    for (int k = 0; k < F::kOutputs; ++k) out_[k] = row.out[k];
  }

  // Stores the outputs that have a pointer, and returns the other one for summing.
  template <class Count>
  TPO_INLINE Step<S> operator()(int64_t i, Count count) {
    return step(i, count, std::make_index_sequence<F::kInputs>{});
  }

  bool saw_bad_label() const { return F::kChecksLabels && any_lane(rejected_); }

  bool sums_first = false;

 private:
  template <class Count, size_t... K>
  TPO_INLINE Step<S> step(int64_t i, Count count, std::index_sequence<K...>) {
    const Step<S> in[] = {load_any_order(in_[K] + (i & mask_[K]), count)...};
    if constexpr (F::kChecksLabels) {
      rejected_ = rejected_ | formula_.rejects(in[K].lo...) | formula_.rejects(in[K].hi...);
    }
    const auto lo = formula_(in[K].lo...), hi = formula_(in[K].hi...);
    if constexpr (F::kOutputs == 1) {
      if (out_[0]) store_any_order(out_[0] + i, {lo, hi}, count);
      return {lo, hi};
    } else {
      const Step<S> first{lo.first, hi.first}, second{lo.second, hi.second};
      if (out_[0]) store_any_order(out_[0] + i, first, count);
      if (out_[1]) store_any_order(out_[1] + i, second, count);
      if (sums_first) return first;
      return second;
    }
  }

  const F formula_;
  const T* in_[F::kInputs];
  int64_t mask_[F::kInputs];
  T* out_[F::kOutputs];
  Vec<S> rejected_{0};
};

// Returns whether it saw a bad label.
template <class T>
using MapRow = bool (*)(const void* formula, const Row<T>& row, int64_t n);

template <class F, class T>
__attribute__((flatten)) bool map_row(const void* formula, const Row<T>& row, int64_t n) {
  RowStepper<F, T> stepper(formula, row);
  for_each_step<T>(0, n, [&](int64_t i, auto count) TPO_LAMBDA { stepper(i, count); });
  return stepper.saw_bad_label();
}

// Only the row is compiled for each formula; this driver is shared.
template <class T>
__attribute__((noinline)) bool map_tiles(const Map& map, int inputs, const void* formula,
                                         MapRow<T> row) {
  const bool plain = has_plain_rows<T>(map, inputs);
  const Tiling tiling(map, plain, plain ? kGrain : kTile);
  std::atomic<bool> bad_label{false};
  parallel(tiling.tiles, tiling.tile_size(), [&](int64_t begin, int64_t end) {
    TileOperands<T> operands(map, tiling, inputs);
    Tile tile;
    for (int64_t number = begin; number < end; ++number) {
      tile.seek(map, tiling, number, ~0u);
      const int64_t n = operands.open(tile);
      if (row(formula, operands, n)) bad_label = true;
      operands.close(n);
    }
  });
  return bad_label;
}

template <class F>
void run(const MapJob<F>& job, Context& context) {
  Types::visit_floating(row_dtype(job.map, F::kInputs), [&](auto type) {
    using T = typename decltype(type)::type;
    context.bad_label = map_tiles<T>(job.map, F::kInputs, &job.formula, map_row<F, T>);
  });
}

}  // namespace tpo::CPU_CAPABILITY
