// Finds an image's k best candidates, of all classes together, in one scan of its scores.
//
// The scan keeps the best that it has seen, and compares whole vectors of scores with the lowest
// score that could still join them. That bound rises as the scan goes, so nearly every vector is
// skipped after one comparison, however low score_threshold is.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cpu/common/lane_bits.h"
#include "math/nms.h"

namespace tpo::CPU_CAPABILITY {

// Collects the best `k` of the candidates that it is given, in no order. Call trim() at the end.
template <class S>
struct TopCandidates {
  int64_t k;
  std::vector<Candidate<S>> candidates;
  // The k-th best as of the last trim, or nothing if there were fewer than k.
  std::optional<Candidate<S>> cutoff;

  void add(const Candidate<S>& candidate) {
    if (cutoff && !math::BestFirst{}(candidate, *cutoff)) return;
    candidates.push_back(candidate);
    // Trimming only at 2k costs constant time for each candidate. 2 * k itself could overflow.
    if (int64_t(candidates.size()) / 2 >= k) trim();
  }

  void trim() {
    if (int64_t(candidates.size()) < k) return;
    std::nth_element(candidates.begin(), candidates.begin() + k - 1, candidates.end(),
                     math::BestFirst{});
    candidates.resize(k);
    cutoff = candidates.back();
  }
};

// Reads an image's scores in the order of their memory, as a matrix with contiguous rows. A row
// holds either one box's classes or one class's boxes. A position is row * row_length + column.
template <class T>
class CandidateScan {
  using S = Acc<T>;
  using V = Step<S>;

  static constexpr int64_t kChunk = 16384;  // scores; threads share the scan in whole chunks
  // For parallel(): a comparison is much cheaper than the arithmetic of a typical element.
  static constexpr int64_t kChunkCost = kChunk / 4;

 public:
  // Only scores above `threshold` are candidates.
  CandidateScan(const NmsJob& job, int64_t image, S threshold)
      : background_(job.background),
        threshold_(threshold),
        first_box_(job.inputs.first_box(image)) {
    const DetectionInputs& inputs = job.inputs;
    const int64_t boxes = inputs.box_count(image);
    scores_ = static_cast<const T*>(inputs.scores) +
              inputs.score_strides.offset(image, first_box_, /*label_index=*/0);
    columns_are_classes_ = inputs.classes_are_contiguous();
    row_length_ = columns_are_classes_ ? inputs.classes : boxes;
    row_stride_ = columns_are_classes_ ? inputs.score_strides.box : inputs.score_strides.label;
    score_count_ = boxes * inputs.classes;
  }

  // The best `k` candidates. With `after`, the best `k` of those that rank after it.
  TopCandidates<S> find_best(int64_t k, const std::optional<Candidate<S>>& after) const {
    TopCandidates<S> merged{k};
    std::mutex merge_mutex;
    parallel(
        ceil_div(score_count_, kChunk), kChunkCost, [&](int64_t first_chunk, int64_t end_chunk) {
          TopCandidates<S> local{k};
          const int64_t end = min(end_chunk * kChunk, score_count_);
          for (int64_t position = first_chunk * kChunk; position < end;) {
            const int64_t row = position / row_length_;
            const int64_t column = position % row_length_;
            // Rows with no gaps between them are scanned as one.
            const int64_t count = row_stride_ == row_length_
                                      ? end - position
                                      : min(end - position, row_length_ - column);
            scan_contiguous(scores_ + row * row_stride_ + column, position, count, after, local);
            position += count;
          }
          local.trim();
          const std::lock_guard lock(merge_mutex);
          merged.candidates.insert(merged.candidates.end(), local.candidates.begin(),
                                   local.candidates.end());
        });
    merged.trim();
    return merged;
  }

 private:
  // Offers `count` scores to `best`. The first of them is at `position`.
  void scan_contiguous(const T* scores, int64_t position, int64_t count,
                       const std::optional<Candidate<S>>& after, TopCandidates<S>& best) const {
    const auto offer = [&](int64_t i) {
      const S score = S(scores[i]);
      if (!(score > threshold_)) return;  // a NaN is no candidate either
      const int32_t row = (position + i) / row_length_;
      const int32_t column = (position + i) % row_length_;
      const int32_t label = columns_are_classes_ ? column : row;
      const int32_t box = first_box_ + (columns_are_classes_ ? row : column);
      const Candidate<S> candidate{.score = score, .label = label, .tie_break = box, .box = box};
      if (label == background_) return;
      if (!after || math::BestFirst{}(*after, candidate)) best.add(candidate);
    };

    // The bound is inclusive, since a score that equals the cutoff's may still win the tie.
    const S just_above_threshold = std::nextafter(threshold_, S(INFINITY));
    const auto current_min_score = [&] {
      return V(best.cutoff ? best.cutoff->score : just_above_threshold);
    };
    V min_score = current_min_score();
    const auto passing_lanes = [&](int64_t i)
                                   TPO_LAMBDA { return load_step(scores + i) >= min_score; };
    const auto offer_passing_lanes = [&](int64_t i) TPO_LAMBDA {
      for_each_bit(lane_bits(passing_lanes(i)), [&](int lane) { offer(i + lane); });
    };

    int64_t i = 0;
    for (; i + 2 * kStep<T> <= count; i += 2 * kStep<T>) {
      read_ahead(scores + i);
      read_ahead(scores + i + kStep<T>);
      const V passing = passing_lanes(i) | passing_lanes(i + kStep<T>);
      if (C10_LIKELY(!any_lane(passing))) continue;
      offer_passing_lanes(i);
      offer_passing_lanes(i + kStep<T>);
      min_score = current_min_score();
    }
    for (; i < count; ++i) offer(i);
  }

  const int64_t background_;
  const S threshold_;
  const int64_t first_box_;
  const T* scores_;
  bool columns_are_classes_;
  int64_t row_length_;
  int64_t row_stride_;
  int64_t score_count_;
};

}  // namespace tpo::CPU_CAPABILITY
