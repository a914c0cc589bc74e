// Greedy and matrix NMS on the CPU. math/nms.h describes the two algorithms.
//
// An image usually has far more candidates than keep_top_k, and most of them cannot reach the
// result. So they are taken in rounds, best first over all classes. A round
//
//   1. scans the scores for the best candidates that no earlier round took (candidates.h),
//   2. hands each to its class, which compares it with the class's earlier boxes, one in each SIMD
//      lane, and drops it or decays its score,
//   3. merges the survivors into the image's best keep_top_k.
//
// A candidate affects only later ones of its class, so nothing that a round decides changes later.
// The search stops once no later candidate could enter the result.
//
// If nearly all candidates are suppressed, as among duplicates, more rounds would only sort all the
// scores again. So after a few, each class finds the rest of its own candidates.
//
// Threads take whole images. With fewer images than threads, they share steps 1 and 2 instead.
#include <torch/csrc/stable/c/shim.h>

#include "cpu/detection/candidates.h"

namespace tpo::CPU_CAPABILITY {
namespace {

using math::Rectangle;

// The first round takes this many times keep_top_k candidates, since some will be suppressed. Each
// round scans all scores again, so each is this many times larger than the last, to keep them few.
constexpr int64_t kRoundGrowth = 4;
constexpr int kMostRounds = 2;

template <class S>
Rectangle<S> load_box(const DetectionInputs& inputs, int64_t image, const Candidate<S>& candidate,
                      S side_offset) {
  return Types::visit_floating(inputs.box_dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const T* const box = static_cast<const T*>(inputs.coordinates) +
                         inputs.box_strides.offset(image, candidate.box, candidate.label);
    const auto coordinate = [&](int k) { return S(box[k * inputs.coordinate_stride]); };
    return math::rectangle(coordinate(0), coordinate(1), coordinate(2), coordinate(3), side_offset);
  });
}

template <class S>
TPO_INLINE Rectangle<Step<S>> broadcast(const Rectangle<S>& box) {
  using V = Step<S>;
  return {V(box.x1), V(box.y1), V(box.x2), V(box.y2), V(box.area)};
}

// The boxes that a class's next candidate is compared with. A Block holds one box in each lane.
template <class S>
class EarlierBoxes {
  using V = Step<S>;

 public:
  struct Block {
    Rectangle<V> boxes;
    V max_iou;  // for matrix NMS: each box's largest IoU with a box before it
  };

  const std::vector<Block>& blocks() const { return blocks_; }

  // The box also fills the unused lanes after its own. A repeated box changes no maximum or
  // minimum, so the last block needs no mask.
  void add(const Rectangle<S>& box, S max_iou = 0) {
    const int64_t lane = count_++ % kStep<S>;
    if (lane == 0) blocks_.emplace_back();
    const V is_occupied = lane_numbers<S>() < V(lane);
    const auto append = [&](V& lanes, S value) {
      lanes = math::where(is_occupied, lanes, V(value));
    };
    Block& last = blocks_.back();
    append(last.boxes.x1, box.x1);
    append(last.boxes.y1, box.y1);
    append(last.boxes.x2, box.x2);
    append(last.boxes.y2, box.y2);
    append(last.boxes.area, box.area);
    append(last.max_iou, max_iou);
  }

 private:
  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

// The state of one class of one image, which lasts from round to round.
template <class S>
class ClassSearch {
  using V = Step<S>;

 public:
  explicit ClassSearch(const NmsJob& job) : iou_threshold_(job.greedy.iou_threshold) {}

  std::vector<Candidate<S>> pending;    // this round's input, in any order
  std::vector<Candidate<S>> survivors;  // this round's output

  void process_pending(const NmsJob& job, int64_t image) {
    sort_pending(/*limit=*/room(job));
    const S side_offset = math::side_offset<S>(job);
    for (const Candidate<S>& candidate : pending) {
      const Rectangle<S> box = load_box(job.inputs, image, candidate, side_offset);
      if (job.is_greedy()) {
        keep_or_drop(candidate, box, side_offset, job.greedy);
      } else {
        decay_score(candidate, box, side_offset, job.matrix);
      }
      ++processed_;
      allow_interruption(kSortAndLoadCost + earlier_.blocks().size() * kStep<S>);
    }
    pending.clear();
  }

  // How many more candidates the class may take.
  int64_t room(const NmsJob& job) const { return job.nms_top_k - processed_; }

  // An estimate of process_pending's work, in the elements that parallel() counts.
  int64_t pending_cost() const {
    const int64_t comparisons_each = (processed_ + pending.size()) / 2;
    return pending.size() * (kSortAndLoadCost + comparisons_each);
  }

 private:
  static constexpr int64_t kSortAndLoadCost = 64;

  // Leaves the best `limit` pending candidates, best first.
  void sort_pending(int64_t limit) {
    if (limit < int64_t(pending.size())) {
      int64_t comparisons = 0;
      std::nth_element(pending.begin(), pending.begin() + limit, pending.end(),
                       interruptible(math::BestFirst{}, comparisons));
      pending.resize(limit);
    }
    sort_candidates(pending, math::BestFirst{});
  }

  // Greedy NMS. Only a kept box is compared with later candidates.
  void keep_or_drop(const Candidate<S>& candidate, const Rectangle<S>& box, S side_offset,
                    const NmsJob::GreedyOptions& options) {
    const Rectangle<V> box_in_lanes = broadcast(box);
    const V threshold(iou_threshold_);
    const V all_lanes = V(0) == V(0);
    for (const auto& block : earlier_.blocks()) {
      const V iou = math::iou(box_in_lanes, block.boxes, V(side_offset));
      // This is "not at most" rather than "above", so that a NaN suppresses.
      const V suppresses = (iou <= threshold) ^ all_lanes;
      if (any_lane(suppresses)) return;
    }
    earlier_.add(box);
    survivors.push_back(candidate);
    iou_threshold_ = math::threshold_after_keeping(iou_threshold_, S(options.eta));
  }

  // Matrix NMS. Every box is compared with later candidates, whether or not it survives.
  void decay_score(Candidate<S> candidate, const Rectangle<S>& box, S side_offset,
                   const NmsJob::MatrixOptions& options) {
    const math::Decay<S> decay(options);
    const Rectangle<V> box_in_lanes = broadcast(box);
    V max_ious(0);
    V min_terms(decay.neutral_term());
    for (const auto& block : earlier_.blocks()) {
      const V iou = math::iou(box_in_lanes, block.boxes, V(side_offset));
      max_ious = math::update_max_iou(max_ious, iou);
      min_terms = decay.update_min_term(min_terms, iou, block.max_iou);
    }
    earlier_.add(box, max_lane(max_ious));
    const S min_term = -max_lane(V(0) - min_terms);
    candidate.score = decay.decayed_score(candidate.score, min_term);
    candidate.tie_break = processed_;
    if (candidate.score > S(options.post_threshold)) survivors.push_back(candidate);
  }

  S iou_threshold_;        // of greedy NMS, which may lower it as it keeps boxes
  int64_t processed_ = 0;  // candidates, in all rounds so far
  EarlierBoxes<S> earlier_;
};

// Whether no candidate's score can rise. Decay lowers a positive score, but may raise a negative
// one, and then even the worst candidate could reach the result.
bool scores_never_rise(const NmsJob& job) {
  return job.is_greedy() || job.score_threshold >= 0;
}

// The score that a candidate must exceed to matter. In matrix NMS, one that starts at or below
// post_threshold cannot survive unless it rises, and nor can the later ones that it would decay.
double scan_threshold(const NmsJob& job) {
  if (job.is_greedy() || !scores_never_rise(job)) return job.score_threshold;
  return max(job.score_threshold, job.matrix.post_threshold);
}

// Steps 2 and 3 of a round.
template <class S>
void process_round(const NmsJob& job, int64_t image, const TopCandidates<S>& round,
                   std::vector<ClassSearch<S>>& classes, TopCandidates<S>& result) {
  for (const Candidate<S>& candidate : round.candidates) {
    classes[candidate.label].pending.push_back(candidate);
  }
  std::vector<ClassSearch<S>*> active;
  int64_t total_cost = 0;
  for (ClassSearch<S>& search : classes) {
    if (search.pending.empty()) continue;
    active.push_back(&search);
    total_cost += search.pending_cost();
  }
  parallel(active.size(), total_cost / active.size(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) active[i]->process_pending(job, image);
  });
  for (ClassSearch<S>* search : active) {
    for (const Candidate<S>& survivor : search->survivors) result.add(survivor);
    search->survivors.clear();
  }
  result.trim();
}

// Whether no candidate after this round could enter the result.
template <class S>
bool is_final(const NmsJob& job, const TopCandidates<S>& round, const TopCandidates<S>& result) {
  // A cutoff is the worst entry of a full list, and is absent until the list is full.
  if (!round.cutoff) return true;    // the scan ran out of candidates
  if (!result.cutoff) return false;  // the result still has room
  // Greedy NMS changes no score, so every later candidate ranks after the whole result.
  if (job.is_greedy()) return true;
  // A later candidate scores at most as much as this round's last, even before its decay. It loses
  // a tie to its own class and to any lower one.
  const Candidate<S>&worst = *result.cutoff, &last = *round.cutoff;
  return worst.score > last.score || (worst.score == last.score && worst.label <= last.label);
}

// Takes every candidate after `last_taken`, class by class.
template <class T, class S>
void finish_by_class(const NmsJob& job, int64_t image, const CandidateScan<T>& scan,
                     const std::optional<Candidate<S>>& last_taken,
                     std::vector<ClassSearch<S>>& classes, TopCandidates<S>& result) {
  parallel(classes.size(), /*cost=*/job.inputs.box_count(image), [&](int64_t begin, int64_t end) {
    for (int64_t label = begin; label < end; ++label) {
      ClassSearch<S>& search = classes[label];
      if (search.room(job) == 0) continue;
      search.pending = scan.find_best_of_class(label, search.room(job), last_taken).candidates;
      search.process_pending(job, image);
      search.pending.shrink_to_fit();
    }
  });
  for (const ClassSearch<S>& search : classes) {
    for (const Candidate<S>& survivor : search.survivors) result.add(survivor);
  }
  result.trim();
}

template <class T>
void search_image(const NmsJob& job, int64_t image) {
  using S = Acc<T>;
  const CandidateScan<T> scan(job, image, scan_threshold(job));
  std::vector<ClassSearch<S>> classes(job.inputs.classes, ClassSearch<S>(job));
  TopCandidates<S> result{job.keep_top_k};
  int64_t round_size = kRoundGrowth * job.keep_top_k;
  // Rounds pay only if the search can stop early, and long before every class is full.
  const int64_t most_candidates =
      job.inputs.classes * min(job.nms_top_k, job.inputs.box_count(image));
  const int rounds = scores_never_rise(job) && round_size < most_candidates ? kMostRounds : 0;
  std::optional<Candidate<S>> last_taken;
  bool is_settled = most_candidates == 0;
  for (int number = 0; number < rounds && !is_settled; ++number) {
    const std::optional<TopCandidates<S>> round = scan.find_best(round_size, last_taken);
    if (!round) break;
    if (!round->candidates.empty()) process_round(job, image, *round, classes, result);
    is_settled = is_final(job, *round, result);
    last_taken = round->cutoff;
    round_size *= kRoundGrowth;
  }
  if (!is_settled) finish_by_class(job, image, scan, last_taken, classes, result);

  std::vector<Candidate<S>>& detections = result.candidates;
  sort_candidates(detections, math::ResultOrder(job));
  std::copy(
      detections.begin(), detections.end(),
      static_cast<Candidate<S>*>(job.detections) + job.inputs.list_offset(image, job.keep_top_k));
  job.counts[image] = detections.size();
}

template <class T>
void search_batch(const NmsJob& job) {
  const auto search_images = [&](int64_t begin, int64_t end) {
    for (int64_t image = begin; image < end; ++image) search_image<T>(job, image);
  };
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  const int64_t images = job.inputs.images;
  if (images < threads) {
    // Outside a parallel region, the parallel() calls within each image get the threads.
    search_images(0, images);
  } else {
    parallel(images, /*cost=*/kGrain, search_images);
  }
}

template <class S>
void write_rows(const DetectionRowsJob& job) {
  constexpr int kColumns = DetectionRowsJob::kColumns;
  const DetectionInputs& inputs = job.inputs;
  int64_t row = 0;
  for (int64_t image = 0; image < inputs.images; ++image) {
    const Candidate<S>* detection = static_cast<const Candidate<S>*>(job.detections) +
                                    inputs.list_offset(image, job.keep_top_k);
    for (; row < job.row_ends[image]; ++row, ++detection) {
      const Rectangle<S> box = load_box(inputs, image, *detection, /*side_offset=*/S(0));
      const S values[kColumns] = {
          S(detection->label), detection->score, box.x1, box.y1, box.x2, box.y2};
      std::copy_n(values, kColumns, static_cast<S*>(job.out) + kColumns * row);
      job.index[row] = math::flat_box_index(inputs, image, *detection);
    }
  }
}

}  // namespace

template <>
void run(const NmsJob& job, Context&) {
  Types::visit_floating(job.inputs.score_dtype,
                        [&](auto type) { search_batch<typename decltype(type)::type>(job); });
}

template <>
void run(const DetectionRowsJob& job, Context&) {
  if (job.inputs.score_dtype == DType::F64) {
    write_rows<double>(job);
  } else {
    write_rows<float>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
