// The forward pass keeps the best scores and no back pointers, which halves its work. The way back
// finds the one pointer that it needs at each step.
#include <vector>

#include "cpu/common/lane_bits.h"
#include "cpu/crf/tag_lines.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
class Decoder : TagLines<S> {
  using V = Step<S>;
  using Lines = TagLines<S>;
  using Lines::typed, Lines::padded, Lines::for_steps, Lines::line_of, Lines::largest_sum;

 public:
  explicit Decoder(const ViterbiJob& job) : Lines{job}, job_(job) {
    std::fill_n(potentials_.data, padded, S(0));
    std::fill_n(arriving_.data, padded, S(-INFINITY));
  }

  void decode(int64_t b) {
    const int64_t length = job_.lengths[b];
    int64_t* const path = job_.paths + b * job_.width;
    S& score = static_cast<S*>(job_.scores)[b] = 0;
    std::fill(path + length, path + job_.width, 0);
    if (length == 0) return;
    best_.resize(max<size_t>(best_.size(), length * padded));
    const bool saw_nan = climb(b, length);
    const S* onward = typed(job_.stop);
    score = saw_nan ? NAN : largest_sum(&best_[(length - 1) * padded], onward);
    for (int64_t t = length - 1; t >= 0; --t) {
      path[t] = best_tag(&best_[t * padded], onward);
      onward = line_of(job_.transitions.by_to, path[t]);
    }
  }

 private:
  // Returns whether it saw a NaN.
  bool climb(int64_t b, int64_t length) {
    V nan(0);
    const S* arriving = typed(job_.start);
    for (int64_t t = 0;; arriving = arriving_.data) {
      S* const best = &best_[t * padded];
      this->read_potentials(potentials_.data, b, t);
      for_steps([&](int64_t j) {
        const V sum = load_step(arriving + j) + load_step(potentials_.data + j);
        nan = nan | (sum != sum) | (t + 1 == length ? is_nan(typed(job_.stop) + j) : V(0));
        store_step(best + j, sum);
      });
      if (++t == length) break;
      this->fold(arriving_.data, best, job_.transitions.by_from, -INFINITY,
                 [](const Vec<S>& so_far, const Vec<S>& before, const Vec<S>& transition) {
                   return clamp_min(so_far, before + transition);
                 });
    }
    return any_lane(nan) || (length > 1 && std::isnan(*typed(job_.largest_transition)));
  }

  static TPO_INLINE V is_nan(const S* values) { return load_step(values) != load_step(values); }

  // The lowest among equals.
  int64_t best_tag(const S* best, const S* onward) const {
    const V top(largest_sum(best, onward));
    for (int64_t j = 0; j < padded; j += kStep<S>) {
      const uint32_t bits = lane_bits(load_step(best + j) + load_step(onward + j) == top);
      if (bits) return min(j + __builtin_ctz(bits), job_.tags - 1);
    }
    return 0;
  }

  const ViterbiJob& job_;
  std::vector<S> best_;  // of the paths that end at each step and tag
  TagLine<S> potentials_, arriving_;
};

template <class S>
void decode(const ViterbiJob& job) {
  parallel(job.batch, TagLines<S>{job}.cost(), [&](int64_t begin, int64_t end) {
    Decoder<S> decoder(job);
    for (int64_t b = begin; b < end; ++b) decoder.decode(b);
  });
}

}  // namespace

template <>
void run(const ViterbiJob& job, Context&) {
  job.dtype == DType::F64 ? decode<double>(job) : decode<float>(job);
}

}  // namespace tpo::CPU_CAPABILITY
