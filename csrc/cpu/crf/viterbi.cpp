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

#include "cpu/common/lane_bits.h"
#include "cpu/crf/tag_arrays.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
class Decoder : TagLoops<S> {
  using V = Step<S>;
  using Loops = TagLoops<S>;
  using Loops::typed, Loops::covered_tags, Loops::for_each_tag_block, Loops::max_of_sums;

 public:
  explicit Decoder(const ViterbiJob& job) : Loops{job}, job_(job) {
    this->fill(potentials_, 0);
    this->fill(best_incoming_, -INFINITY);
  }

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
      outgoing = this->matrix_row(job_.transitions.by_target, path[t]);
    }
  }

 private:
  S* best_at(int64_t t) { return &best_[t * covered_tags]; }

  // Fills best_. A maximum may lose a NaN, so it returns whether any score on the way was NaN.
  bool forward_pass(int64_t sequence, int64_t length) {
    const auto max_plus = [](const Vec<S>& so_far, const Vec<S>& best, const Vec<S>& transition) {
      return clamp_min(so_far, best + transition);
    };
    V nan_lanes(0);
    const S* incoming = typed(job_.start);
    for (int64_t t = 0;; ++t) {
      const bool is_last = t + 1 == length;
      S* const best = best_at(t);
      this->read_potentials(potentials_, sequence, t);
      for_each_tag_block([&](int64_t j) {
        const V score = load_step(incoming + j) + load_step(potentials_.data + j);
        nan_lanes = nan_lanes | is_nan(score);
        if (is_last) nan_lanes = nan_lanes | is_nan(load_step(typed(job_.stop) + j));
        store_step(best + j, score);
      });
      if (is_last) break;
      this->vector_matrix_product(best_incoming_.data, best, job_.transitions.by_source,
                                  /*initial=*/-INFINITY, max_plus);
      incoming = best_incoming_.data;
    }
    const bool uses_transitions = length > 1;
    return any_lane(nan_lanes) || (uses_transitions && std::isnan(*typed(job_.max_transition)));
  }

  static TPO_INLINE V is_nan(const V& values) { return values != values; }

  // The lowest tag j with the largest a[j] + b[j]. Even among NaNs it returns a valid tag.
  int64_t argmax_of_sums(const S* a, const S* b) const {
    const V largest(max_of_sums(a, b));
    for (int64_t j = 0; j < covered_tags; j += kStep<S>) {
      const uint32_t matches = lane_bits(load_step(a + j) + load_step(b + j) == largest);
      if (matches) return min(j + __builtin_ctz(matches), job_.tags - 1);
    }
    return 0;
  }

  const ViterbiJob& job_;
  std::vector<S> best_;        // (length, covered_tags)
  TagArray<S> potentials_;     // of the current step
  TagArray<S> best_incoming_;  // max_i (best[t-1,i] + transition[i,j])
};

template <class S>
void decode_batch(const ViterbiJob& job) {
  parallel(job.batch, TagLoops<S>{job}.sequence_cost(), [&](int64_t begin, int64_t end) {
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
