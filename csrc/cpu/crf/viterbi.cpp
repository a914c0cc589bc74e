// Viterbi decoding on the CPU. A thread takes whole sequences, and each SIMD lane takes a tag.
//
// The forward pass finds the score of the best partial path that ends in tag j at step t:
//
//   best[0,j] = start[j] + potential[0,j]
//   best[t,j] = max_i (best[t-1,i] + transition[i,j]) + potential[t,j]
//
// It stores these scores and no back pointers, which halves its work. The way back then recomputes
// the one pointer that it needs at each step: the i with the largest best[t,i] + transition[i,j],
// where j is the tag that it has chosen for step t+1.
#include <vector>

#include "cpu/crf/tag_loops.h"
#include "cpu/crf/tag_product.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
class Decoder : TagLoops<S> {
  using V = Step<S>;
  using Loops = TagLoops<S>;
  using Loops::typed, Loops::tags, Loops::covered_tags, Loops::for_each_block, Loops::max_of_sums;

 public:
  explicit Decoder(const ViterbiJob& job)
      : Loops{job}, job_(job), buffer_(covered_tags), best_incoming_(covered_tags) {}

  void decode(int64_t sequence) {
    const int64_t length = job_.lengths[sequence];
    int64_t* const path = job_.paths + sequence * job_.max_length;
    S& score = static_cast<S*>(job_.scores)[sequence];
    score = 0;
    std::fill(path + length, path + job_.max_length, 0);
    if (length == 0) return;

    best_.resize(max<size_t>(best_.size(), length * covered_tags));
    const bool saw_nan = forward_pass(sequence, length);
    // What each tag of step t adds by going on: first `stop`, then the transition into path[t + 1].
    const S* outgoing = typed(job_.stop);
    score = saw_nan ? NAN : max_of_sums(best_at(length - 1), outgoing);
    for (int64_t t = length - 1; t >= 0; --t) {
      path[t] = argmax_of_sums(best_at(t), outgoing);
      outgoing = typed(job_.transitions.by_target) + path[t] * job_.padded_tags;
    }
  }

 private:
  S* best_at(int64_t t) { return &best_[t * covered_tags]; }

  // Fills best_. A maximum may lose a NaN, so it returns whether any score on the way was NaN.
  bool forward_pass(int64_t sequence, int64_t length) {
    V nan_lanes(0);
    const S* incoming = typed(job_.start);
    for (int64_t t = 0;; ++t) {
      const bool is_last = t + 1 == length;
      S* const best = best_at(t);
      const S* const potentials = this->potentials(sequence, t, buffer_.data());
      for_each_block([&](auto block) TPO_LAMBDA {
        const V score = block.load(incoming) + block.read(potentials, /*padding=*/0);
        nan_lanes = nan_lanes | is_nan(score);
        if (is_last) nan_lanes = nan_lanes | is_nan(block.load(typed(job_.stop)));
        block.store(best, score);
      });
      if (is_last) break;
      find_best_incoming(best);
      incoming = best_incoming_.data();
      if (t % kStepsBetweenLooks == 0) allow_interruption(kStepsBetweenLooks * this->step_cost());
    }
    const bool uses_transitions = length > 1;
    return any_lane(nan_lanes) || (uses_transitions && std::isnan(*typed(job_.max_transition)));
  }

  TPO_INLINE void find_best_incoming(const S* best) const {
    const TagProduct<S> product{.rows = 1,
                                .depth = tags,
                                .columns = covered_tags,
                                .left = best,
                                .left_depth_stride = 1,
                                .right = typed(job_.transitions.by_source),
                                .right_pitch = job_.padded_tags,
                                .out = best_incoming_.data()};
    const auto max_plus = [](const Vec<S>& so_far, const Vec<S>& best, const Vec<S>& transition)
                              TPO_LAMBDA { return clamp_min(so_far, best + transition); };
    product.compute(/*initial=*/-INFINITY, max_plus);
  }

  static TPO_INLINE V is_nan(const V& values) { return values != values; }

  // The lowest tag j with the largest a[j] + b[j]. Even among NaNs it returns a valid tag.
  int64_t argmax_of_sums(const S* a, const S* b) const {
    const V largest(max_of_sums(a, b));
    int64_t lowest = tags - 1;
    for_each_block([&](auto block) TPO_LAMBDA {
      const uint32_t matches = block.bits(block.load(a) + block.load(b) == largest);
      lowest = min(lowest, matches ? block.first + __builtin_ctz(matches) : tags);
    });
    return lowest;
  }

  static constexpr int64_t kStepsBetweenLooks = 16;  // for an interruption

  const ViterbiJob& job_;
  std::vector<S> best_;               // (length, covered_tags)
  const HeapArray<S> buffer_;         // for a step's potentials
  const HeapArray<S> best_incoming_;  // max_i (best[t-1,i] + transition[i,j])
};

template <class S>
void decode_batch(const ViterbiJob& job) {
  parallel(job.batch, job.steps * TagLoops<S>{job}.step_cost(), [&](int64_t begin, int64_t end) {
    Decoder<S> decoder(job);
    for (int64_t sequence = begin; sequence < end; ++sequence) decoder.decode(sequence);
  });
}

}  // namespace

template <>
void run(const ViterbiJob& job, Context&) {
  if (job.dtype == DType::F64) {
    decode_batch<double>(job);
  } else {
    decode_batch<float>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
