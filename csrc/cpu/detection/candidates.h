// Finds an image's k best candidates, of all classes together, in one scan of its scores.
//
// The scan keeps the best that it has seen, and compares whole vectors of scores with the lowest
// score that could still join them. That bound rises as the scan goes, so nearly every vector is
// skipped after one comparison, however low score_threshold is.
#pragma once

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/common/lane_bits.h"
#include "math/nms.h"

namespace tpo::CPU_CAPABILITY {

// The same order, for a sort that Ctrl-C can stop.
template <class Order>
auto interruptible(Order order, int64_t& comparisons) {
  return [order, &comparisons](const auto& a, const auto& b) {
    constexpr int64_t kBetweenLooks = 1 << 16;
    constexpr int64_t kElementsInComparison = 8;
    if (++comparisons % kBetweenLooks == 0)
      allow_interruption(kBetweenLooks * kElementsInComparison);
    return order(a, b);
  };
}

template <class S, class Order>
void sort_candidates(std::vector<Candidate<S>>& candidates, Order order) {
  int64_t comparisons = 0;
  const auto before = interruptible(order, comparisons);
  // Tied scores are found in their order.
  if (std::is_sorted(candidates.begin(), candidates.end(), before)) return;
  std::sort(candidates.begin(), candidates.end(), before);
}

// Collects the best `k` of the candidates that it is given, in no order. Call trim() at the end.
template <class S>
struct TopCandidates {
  int64_t k;
  std::vector<Candidate<S>> candidates;
  // The k-th best as of the last trim, or nothing if there were fewer than k.
  std::optional<Candidate<S>> cutoff;
  int64_t trims = 0;

  TPO_INLINE void add(const Candidate<S>& candidate) {
    if (cutoff && !math::BestFirst{}(candidate, *cutoff)) return;
    candidates.push_back(candidate);
    // Trimming only at 2k costs constant time for each candidate. 2 * k itself could overflow.
    if (int64_t(candidates.size()) / 2 >= k) trim();
  }

  __attribute__((noinline)) void trim() {
    if (int64_t(candidates.size()) < k) return;
    ++trims;
    int64_t comparisons = 0;
    std::nth_element(candidates.begin(), candidates.begin() + k - 1, candidates.end(),
                     interruptible(math::BestFirst{}, comparisons));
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

  // The best `k` candidates. With `after`, the best `k` of those that rank after it. It gives up
  // if the bound skips too little, as when the scores tie or keep rising.
  std::optional<TopCandidates<S>> find_best(int64_t k,
                                            const std::optional<Candidate<S>>& after) const {
    constexpr int64_t kMostOffersForEach = 24;  // scores in a random order need about half of that
    TopCandidates<S> merged{k};
    bool gave_up = false;
    std::mutex merge_mutex;
    parallel(ceil_div(score_count_, kChunk), kChunkCost,
             [&](int64_t first_chunk, int64_t end_chunk) {
               TopCandidates<S> local{k};
               int64_t offers_left = kMostOffersForEach * k;
               const int64_t end = min(end_chunk * kChunk, score_count_);
               for (int64_t position = first_chunk * kChunk; position < end && offers_left >= 0;) {
                 const int64_t row = position / row_length_;
                 const int64_t column = position % row_length_;
                 // Rows with no gaps between them are scanned as one.
                 const int64_t count = row_stride_ == row_length_
                                           ? end - position
                                           : min(end - position, row_length_ - column);
                 scan_contiguous(scores_ + row * row_stride_ + column, position, count, after,
                                 local, offers_left);
                 position += count;
               }
               local.trim();
               const std::lock_guard lock(merge_mutex);
               gave_up |= offers_left < 0;
               merged.candidates.insert(merged.candidates.end(), local.candidates.begin(),
                                        local.candidates.end());
             });
    if (gave_up) return std::nullopt;
    merged.trim();
    return merged;
  }

  // The same for one class, on this thread.
  TopCandidates<S> find_best_of_class(int64_t label, int64_t k,
                                      const std::optional<Candidate<S>>& after) const {
    TopCandidates<S> best{k};
    if (columns_are_classes_) {
      for (int64_t row = 0; row < score_count_ / row_length_; ++row) {
        offer(scores_[row * row_stride_ + label], row, label, after, best);
      }
    } else {
      int64_t offers_left = row_length_;
      scan_contiguous(scores_ + label * row_stride_, label * row_length_, row_length_, after, best,
                      offers_left);
    }
    best.trim();
    return best;
  }

 private:
  TPO_INLINE void offer(S score, int32_t row, int32_t column,
                        const std::optional<Candidate<S>>& after, TopCandidates<S>& best) const {
    if (!(score > threshold_)) return;  // a NaN is no candidate either
    const int32_t label = columns_are_classes_ ? column : row;
    const int32_t box = first_box_ + (columns_are_classes_ ? row : column);
    const Candidate<S> candidate{.score = score, .label = label, .tie_break = box, .box = box};
    if (label == background_) return;
    if (!after || math::BestFirst{}(*after, candidate)) best.add(candidate);
  }

  // What a score must exceed to join `best`, which holds only earlier positions.
  S score_to_beat(const TopCandidates<S>& best) const {
    // A later position loses a tie, unless it can have a lower class.
    const int64_t first_class = background_ == 0;
    const bool may_win_tie =
        columns_are_classes_ && best.cutoff && best.cutoff->label > first_class;
    if (may_win_tie) return std::nextafter(best.cutoff->score, S(-INFINITY));
    return best.cutoff ? best.cutoff->score : threshold_;
  }

  // Scans `count` scores, of which the first is at `position`. It stops if the offers run out.
  void scan_contiguous(const T* scores, int64_t position, int64_t count,
                       const std::optional<Candidate<S>>& after, TopCandidates<S>& best,
                       int64_t& offers_left) const {
    // Offers the scores from i on whose bits are set. An image has under 2^31 positions.
    const auto offer_lanes = [&](int64_t i, uint32_t bits) TPO_LAMBDA {
      if (!bits) return;
      offers_left -= __builtin_popcount(bits);
      int32_t row = uint32_t(position + i) / uint32_t(row_length_);
      int64_t row_start = row * row_length_ - position;
      for_each_bit(bits, [&](int lane) TPO_LAMBDA {
        for (; i + lane - row_start >= row_length_; row_start += row_length_) ++row;
        offer(S(scores[i + lane]), row, i + lane - row_start, after, best);
      });
    };

    V bound(score_to_beat(best));
    int64_t trims_seen = best.trims;
    const auto passing_lanes = [&](int64_t i) TPO_LAMBDA { return load_step(scores + i) > bound; };
    int64_t i = 0;
    for (; i + 2 * kStep<T> <= count; i += 2 * kStep<T>) {
      read_ahead(scores + i);
      read_ahead(scores + i + kStep<T>);
      const V passing = passing_lanes(i) | passing_lanes(i + kStep<T>);
      if (C10_LIKELY(!any_lane(passing))) continue;
      offer_lanes(i, lane_bits(passing_lanes(i)));
      offer_lanes(i + kStep<T>, lane_bits(passing_lanes(i + kStep<T>)));
      if (offers_left < 0) return;
      if (std::exchange(trims_seen, best.trims) != best.trims) bound = V(score_to_beat(best));
    }
    for_each_step<T>(i, count, [&](int64_t first, auto lanes) TPO_LAMBDA {
      offer_lanes(first,
                  lane_bits(clear_spare_lanes(load_step(scores + first, lanes) > bound, lanes)));
    });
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
