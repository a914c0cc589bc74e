// Takes an image's candidates in rounds, best first over all classes. A candidate affects only
// later ones of its class, so the search can stop as soon as no later one could reach the result.
#include <functional>

#include "cpu/detection/candidates.h"

namespace tpo::CPU_CAPABILITY {
namespace {

using math::Rectangle;

template <class S>
Rectangle<S> load_box(const Scenes& scenes, int64_t image, const Pick<S>& pick, S extra) {
  return Types::visit_floating(scenes.box_dtype, [&](auto type) {
    const auto* const from = static_cast<const typename decltype(type)::type*>(scenes.coordinates) +
                             scenes.box_stride.of(image, pick.box, pick.label);
    const auto at = [&](int k) { return S(from[k * scenes.coordinate_stride]); };
    return math::rectangle(at(0), at(1), at(2), at(3), extra);
  });
}

// The boxes that a class's later candidates must meet, one in each lane.
template <class S>
class EarlierBoxes {
  using V = Step<S>;

 public:
  static TPO_INLINE Rectangle<V> in_all_lanes(const Rectangle<S>& box) {
    return {V(box.x1), V(box.y1), V(box.x2), V(box.y2), V(box.area)};
  }

  // Spare lanes repeat the last box, which changes no maximum or minimum.
  void add(const Rectangle<S>& box, S most = 0) {
    const int64_t lane = count_++ % kStep<S>;
    if (lane == 0) blocks.emplace_back();
    const V taken = lane_numbers<S>() < V(lane);
    const auto put = [&](V& lanes, S value) { lanes = math::where(taken, lanes, V(value)); };
    Block& last = blocks.back();
    put(last.boxes.x1, box.x1), put(last.boxes.y1, box.y1), put(last.boxes.x2, box.x2);
    put(last.boxes.y2, box.y2), put(last.boxes.area, box.area), put(last.most, most);
  }

  struct Block {
    Rectangle<V> boxes;
    V most;  // the largest IoU of each with a box before it
  };
  std::vector<Block> blocks;

 private:
  int64_t count_ = 0;
};

template <class S>
class ClassSearch {
  using V = Step<S>;

 public:
  explicit ClassSearch(const NmsJob& job) : threshold_(job.threshold) {}

  std::vector<Pick<S>> waiting, kept;

  void take_waiting(const NmsJob& job, int64_t image) {
    const auto last = waiting.begin() + min<int64_t>(waiting.size(), job.candidates - taken_);
    std::nth_element(waiting.begin(), last, waiting.end(), math::ByScore{});
    waiting.erase(last, waiting.end());
    std::sort(waiting.begin(), waiting.end(), math::ByScore{});
    const S extra = !job.normalized;
    for (const Pick<S>& pick : waiting) {
      const Rectangle<S> box = load_box(job.scenes, image, pick, extra);
      job.method == NmsJob::kGreedy ? keep_or_drop(pick, box, extra, job.rate)
                                    : decay(pick, box, extra, math::Decay<S>(job));
      ++taken_;
    }
    waiting.clear();
  }

  // What the waiting candidates may take, in elements.
  int64_t cost() const { return waiting.size() * (64 + (taken_ + waiting.size()) / 2); }

 private:
  void keep_or_drop(const Pick<S>& pick, const Rectangle<S>& box, S extra, S eta) {
    const Rectangle<V> candidate = earlier_.in_all_lanes(box);
    const V limit(threshold_), all = V(0) == V(0);
    for (const auto& block : earlier_.blocks) {
      if (any_lane((math::iou(candidate, block.boxes, V(extra)) <= limit) ^ all)) return;
    }
    earlier_.add(box);
    kept.push_back(pick);
    threshold_ = math::threshold_after_keeping(threshold_, eta);
  }

  void decay(Pick<S> pick, const Rectangle<S>& box, S extra, const math::Decay<S> decay) {
    const Rectangle<V> candidate = earlier_.in_all_lanes(box);
    V most(0), least(decay.no_term());
    for (const auto& block : earlier_.blocks) {
      const V overlap = math::iou(candidate, block.boxes, V(extra));
      most = math::larger_overlap(most, overlap);
      least = decay.least_term(least, overlap, block.most);
    }
    earlier_.add(box, max_lane(most));
    pick.score = decay.applied(pick.score, -max_lane(V(0) - least));
    pick.order = taken_;
    if (pick.score > threshold_) kept.push_back(pick);
  }

  S threshold_;
  int64_t taken_ = 0;
  EarlierBoxes<S> earlier_;
};

template <class S, class Scan>
void search_image(const NmsJob& job, int64_t image, bool stops_early, const Scan& scan) {
  std::vector<ClassSearch<S>> classes(job.scenes.classes, ClassSearch<S>(job));
  Shortlist<S> result{job.keep}, round{stops_early ? 4 * job.keep : INT64_MAX};
  for (;; round.wanted *= 4) {
    round = scan(round.wanted, round.worst);
    for (const Pick<S>& pick : round.picks) classes[pick.label].waiting.push_back(pick);
    std::vector<ClassSearch<S>*> busy;
    int64_t cost = 0;
    for (ClassSearch<S>& search : classes) {
      if (!search.waiting.empty()) busy.push_back(&search), cost += search.cost();
    }
    if (busy.empty()) break;
    parallel(busy.size(), cost / busy.size(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) busy[i]->take_waiting(job, image);
    });
    for (ClassSearch<S>* search : busy) {
      for (const Pick<S>& pick : search->kept) result.add(pick);
      search->kept.clear();
    }
    result.trim();
    if (!round.worst) break;
    if (result.worst && (job.method == NmsJob::kGreedy || result.worst->score > round.worst->score))
      break;
  }
  std::sort(result.picks.begin(), result.picks.end(), math::AsResult(job));
  std::copy(result.picks.begin(), result.picks.end(),
            static_cast<Pick<S>*>(job.picks) + job.scenes.place(image, job.keep));
  job.counts[image] = result.picks.size();
}

template <class T>
void search(const NmsJob& job) {
  using S = Acc<T>;
  using Scan = std::function<Shortlist<S>(int64_t, const std::optional<Pick<S>>&)>;
  // Decay lowers a positive score, but may raise a negative one.
  const bool greedy = job.method == NmsJob::kGreedy, falls = !greedy && job.score_threshold >= 0;
  const S threshold = falls ? max(job.score_threshold, job.threshold) : job.score_threshold;
  const auto search_images = [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) {
      const CandidateScan<T> scan(job, image, threshold);
      const Scan best = [&](int64_t wanted, const auto& after) { return scan.best(wanted, after); };
      search_image<S>(job, image, greedy || falls, best);
    }
  };
  // With few images, the threads share each one's scan and classes instead.
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  const int64_t images = job.scenes.images;
  images < threads ? search_images(0, images) : parallel(images, kGrain, search_images);
}

template <class S>
void write_rows(const DetectionRowsJob& job) {
  const Scenes& scenes = job.scenes;
  for (int64_t image = 0, row = 0; image < scenes.images; ++image) {
    const Pick<S>* pick = static_cast<const Pick<S>*>(job.picks) + scenes.place(image, job.keep);
    for (; row < job.row_ends[image]; ++row, ++pick) {
      const Rectangle<S> box = load_box(scenes, image, *pick, S(0));
      const S values[] = {S(pick->label), pick->score, box.x1, box.y1, box.x2, box.y2};
      std::copy_n(values, 6, static_cast<S*>(job.out) + 6 * row);
      job.index[row] = math::flat_index(scenes, image, *pick);
    }
  }
}

}  // namespace

template <>
void run(const NmsJob& job, Context&) {
  Types::visit_floating(job.scenes.score_dtype,
                        [&](auto type) { search<typename decltype(type)::type>(job); });
}

template <>
void run(const DetectionRowsJob& job, Context&) {
  job.scenes.score_dtype == DType::F64 ? write_rows<double>(job) : write_rows<float>(job);
}

}  // namespace tpo::CPU_CAPABILITY
