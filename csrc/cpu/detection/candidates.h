// Scans an image's scores for its best candidates, of all classes together.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "cpu/common/lane_bits.h"
#include "math/nms.h"

namespace tpo::CPU_CAPABILITY {

// The best `wanted` of the picks that it is given.
template <class S>
struct Shortlist {
  int64_t wanted;
  std::vector<Pick<S>> picks;
  std::optional<Pick<S>> worst;  // that is still listed, once some have been dropped

  void add(const Pick<S>& pick) {
    if (worst && !math::ByScore{}(pick, *worst)) return;
    picks.push_back(pick);
    if (int64_t(picks.size()) / 2 >= wanted) trim();
  }

  void trim() {
    if (int64_t(picks.size()) < wanted) return;
    std::nth_element(picks.begin(), picks.begin() + wanted - 1, picks.end(), math::ByScore{});
    picks.resize(wanted);
    worst = picks.back();
  }
};

// The least score that can still be listed rises during the scan, so nearly every vector is passed
// over after one comparison, however low the threshold.
template <class T>
class CandidateScan {
  using S = Acc<T>;
  static constexpr int64_t kPiece = 16384;

 public:
  CandidateScan(const NmsJob& job, int64_t image, S threshold)
      : background_(job.background),
        threshold_(threshold),
        first_box_(job.scenes.first_box(image)) {
    const Scenes& scenes = job.scenes;
    const int64_t boxes = scenes.end_box(image) - first_box_;
    scores_ = static_cast<const T*>(scenes.scores) + scenes.score_stride.of(image, first_box_, 0);
    along_classes_ = scenes.classes > 1 && scenes.score_stride.label == 1;
    length_ = along_classes_ ? scenes.classes : boxes;
    pitch_ = along_classes_ ? scenes.score_stride.box : scenes.score_stride.label;
    count_ = boxes * scenes.classes;
  }

  // The best of those that come after `after`.
  Shortlist<S> best(int64_t wanted, const std::optional<Pick<S>>& after) const {
    Shortlist<S> all{wanted};
    std::mutex merging;
    parallel(ceil_div(count_, kPiece), kPiece / 4, [&](int64_t begin, int64_t end) {
      Shortlist<S> own{wanted};
      end = min(end * kPiece, count_);
      for (int64_t at = begin * kPiece; at < end;) {
        const int64_t line = at / length_, column = at % length_;
        const int64_t n = pitch_ == length_ ? end - at : min(end - at, length_ - column);
        scan(scores_ + line * pitch_ + column, at, n, after, own);
        at += n;
      }
      own.trim();
      const std::lock_guard lock(merging);
      all.picks.insert(all.picks.end(), own.picks.begin(), own.picks.end());
    });
    all.trim();
    return all;
  }

 private:
  void scan(const T* from, int64_t position, int64_t n, const std::optional<Pick<S>>& after,
            Shortlist<S>& list) const {
    using V = Step<S>;
    const auto offer = [&](int64_t i) {
      const S score = S(from[i]);
      if (!(score > threshold_)) return;
      const int32_t line = (position + i) / length_, column = (position + i) % length_;
      const int32_t label = along_classes_ ? column : line;
      const int32_t box = first_box_ + (along_classes_ ? line : column);
      const Pick<S> pick{score, label, box, box};
      if (label != background_ && (!after || math::ByScore{}(*after, pick))) list.add(pick);
    };
    const S above = std::nextafter(threshold_, S(INFINITY));
    const auto lowest = [&] { return V(list.worst ? list.worst->score : above); };
    V floor = lowest();
    const auto offer_step = [&](int64_t i) TPO_LAMBDA {
      for_each_bit(lane_bits(load_step(from + i) >= floor), [&](int lane) { offer(i + lane); });
    };
    int64_t i = 0;
    for (; i + 2 * kStep<T> <= n; i += 2 * kStep<T>) {
      read_ahead(from + i), read_ahead(from + i + kStep<T>);
      const V hits = (load_step(from + i) >= floor) | (load_step(from + i + kStep<T>) >= floor);
      if (C10_LIKELY(!any_lane(hits))) continue;
      offer_step(i), offer_step(i + kStep<T>);
      floor = lowest();
    }
    for (; i < n; ++i) offer(i);
  }

  const int64_t background_;
  const S threshold_;
  const int64_t first_box_;
  const T* scores_;
  bool along_classes_;
  int64_t length_, pitch_, count_;  // of a dense line, from one line to the next, and in all
};

}  // namespace tpo::CPU_CAPABILITY
