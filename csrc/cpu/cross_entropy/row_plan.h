// Chooses the loop for a cross entropy job, and cuts the job into work for the threads. Both depend
// on the shape alone, so the results are the same on any number of threads.
#pragma once

#include "cpu/cross_entropy/across_rows.h"
#include "cpu/cross_entropy/along_classes.h"

namespace tpo::CPU_CAPABILITY {

enum class RowLoop {
  kLabelClassOnly,  // one element of each row is read, and there is no loop over classes
  kAlongClasses,
  kAcrossRows,
};

template <class S>
struct RowPlan {
  // If there are too few rows to give every thread work, long ones are cut into parts of at least
  // kPartClasses. A tile of such rows is a single row.
  static constexpr int64_t kPartClasses = 32768;
  static constexpr int64_t kRowsForAllThreads = 64;

  const CrossEntropyRows& job;
  const RowLoop loop;
  const Tiling tiling;
  const int64_t parts;  // of each row

  explicit RowPlan(const CrossEntropyRows& job, bool is_backward = false)
      : job(job),
        loop(choose_loop(is_backward)),
        tiling(job.map, highest_split(), rows_per_tile()),
        parts(parts_per_row()) {}

  // The last part also takes the remainder.
  ClassRange part(int64_t number) const {
    const int64_t length = job.classes / parts;
    return {number * length, number + 1 == parts ? job.classes : (number + 1) * length};
  }

  // In elements, as parallel() takes it.
  int64_t tile_cost() const {
    constexpr int64_t kScatteredReadCost = 8;
    const int64_t row_cost = loop == RowLoop::kLabelClassOnly ? kScatteredReadCost : job.classes;
    return tiling.tile_size() * row_cost;
  }

 private:
  RowLoop choose_loop(bool is_backward) const {
    if (job.needs_label_class_only()) return RowLoop::kLabelClassOnly;
    const bool rows_fill_a_step = job.map.size[0] >= kStep<S>;
    if (!rows_fill_a_step) {
      return job.classes >= kStep<S> ? RowLoop::kAlongClasses : RowLoop::kAcrossRows;
    }
    const bool rows_are_adjacent = job.map.in[In::kLogits].stride[0] == 1;
    // The gradient sums nothing over a row, so it can take shorter ones where they lie.
    const bool is_in_place = job.logit_stride == 1 && job.map.dtype == Types::of<S>;
    if (is_backward && is_in_place && job.classes >= kStep<S>) return RowLoop::kAlongClasses;
    if (rows_are_adjacent || job.classes <= kMaxShortRow) return RowLoop::kAcrossRows;
    return RowLoop::kAlongClasses;
  }

  // Transposing needs one stride between all rows of a tile, so the tile stays within dimension 0.
  int highest_split() const {
    return loop != RowLoop::kAlongClasses && AcrossRows<S>::transposes(job) ? 0 : kMaxRank;
  }

  // A tile aims at a number of logits. Across rows it is larger, because its rows must fill the
  // lanes for several steps.
  int64_t rows_per_tile() const {
    constexpr int64_t kLogitsAlongClasses = kGrain / 2;
    constexpr int64_t kLogitsAcrossRows = 4 * kGrain;
    constexpr int64_t kMinRowsAcross = 64;
    if (loop == RowLoop::kLabelClassOnly) return kTileRows;
    if (loop == RowLoop::kAlongClasses) {
      return std::clamp(kLogitsAlongClasses / job.classes, int64_t{1}, kTileRows);
    }
    return std::clamp(kLogitsAcrossRows / job.classes, kMinRowsAcross, kTileRows);
  }

  int64_t parts_per_row() const {
    if (loop != RowLoop::kAlongClasses || job.map.numel >= kRowsForAllThreads) return 1;
    return max(job.classes / kPartClasses, int64_t{1});
  }
};

}  // namespace tpo::CPU_CAPABILITY
