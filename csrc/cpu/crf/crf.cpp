// The CRF loss on the CPU. Read math/crf.h first: it derives the recursion, and defines its terms.
// Each sequence is walked from its first step to its last, in a slot (recursion.h).
#include <atomic>
#include <utility>

#include "cpu/crf/across_sequences.h"
#include "cpu/crf/recursion.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// Adds up a sequence's loss. A step gives one term, so they wait until they fill the lanes.
template <class S>
class LossTerms {
  using V = Step<S>;

 public:
  TPO_INLINE void add(S scaled_rivals, S own) {
    scaled_rivals_[count_] = scaled_rivals;
    own_[count_] = own;
    if (++count_ == kStep<S>) add_waiting_terms();
  }

  void add_from_log(S log_rivals, S own) {
    add(math::kScaledOne, -math::log_odds_against(log_rivals, own));
  }

  // Returns the sum, and starts a new one.
  double finish() {
    add_waiting_terms();
    return std::exchange(sum_, 0);
  }

 private:
  __attribute__((noinline)) void add_waiting_terms() {
    const V rivals = math::where(lane_numbers<S>() < V(count_), load_step(scaled_rivals_), V(1));
    const V terms = math::loss_term(math::log_of_scaled(rivals) - load_step(own_));
    sum_ += sum_lanes(clear_spare_lanes(terms, count_));
    count_ = 0;
  }

  S scaled_rivals_[kStep<S>] = {};
  S own_[kStep<S>] = {};
  int64_t count_ = 0;
  double sum_ = 0;
};

template <class S>
class Forward : TagLoops<S> {
  using V = Step<S>;
  using Loops = TagLoops<S>;
  using Loops::typed, Loops::tags, Loops::for_each_block;

 public:
  Forward(const CrfLossJob& job, const SlotArrays<S>& arrays, std::atomic<bool>& bad_label)
      : Loops{job},
        job_(job),
        bad_label_(bad_label),
        exp_alpha_(arrays.vector),
        rivals_(arrays.product),
        rival_alpha_(arrays.own[0]),
        scores_(arrays.own[1]),
        buffer_(arrays.own[2]) {}

  void start(int64_t sequence) {
    steps_ = SequenceSteps(job_, sequence);
    t_ = -1;
    if (!move_to_next_step()) return write_loss();
    const S* const potentials = this->potentials(sequence, t_, buffer_);
    for_each_block([&](auto block) TPO_LAMBDA {
      block.write(job_.incoming<S>(steps_.position(t_)), V(0));
      block.store(scores_, block.load(typed(job_.start)) + block.read(potentials, -INFINITY));
    });
    prepare_next();
  }

  bool is_running() const { return t_ < steps_.end; }

  // Adds the step's term to the loss, writes its `incoming`, and sets scores_.
  TPO_INLINE void take_product() {
    add_loss_term();
    const S* const potentials = this->potentials(steps_.index, t_, buffer_);
    S* const history = job_.incoming<S>(steps_.position(t_));
    prefetch_row(potentials, 0, tags, /*direction=*/1);
    prefetch_row(history, 0, 2 * tags, /*direction=*/1);
    for_each_block([&](auto block) TPO_LAMBDA {
      const V shifted = shifted_from<S>(job_, previous_label_, block);
      const V column_max = block.load(typed(job_.column_max));
      const V potential = block.read(potentials, -INFINITY);
      auto [incoming, scaled_sum] = math::incoming_of(block.load(rivals_), lead_, shifted);
      const V underflows = scaled_sum < V(math::kLeastScaledSum<S>);
      if (block.bits(underflows)) [[unlikely]] {
        // It is not worth computing for a tag that is forbidden in any case.
        const V is_allowed = (potential > V(-INFINITY)) & (column_max > V(math::kLowest<S>));
        block.store(scores_, math::where(underflows, V(-INFINITY), incoming));
        if (const uint32_t bits = block.bits(underflows & is_allowed))
          set_exact_incoming(block, bits);
        incoming = block.load(scores_);
      }
      block.write(history, incoming);
      block.store(scores_, incoming + column_max + potential);
    });
  }

  // Turns scores_ into the step's alpha, and moves on.
  __attribute__((noinline)) void prepare_next() {
    V maxima(math::kLowest<S>);
    for_each_block([&](auto block) TPO_LAMBDA {
      maxima = math::update_max(maxima, math::where(block.is(label_), maxima, block.load(scores_)));
    });
    const S best_rival = max_lane(maxima);
    lead_ = math::lead_of(scores_[label_], best_rival);
    S* const history = job_.alpha<S>(steps_.position(t_));
    for_each_block([&](auto block) TPO_LAMBDA {
      const V alpha =
          math::where(block.is(label_), V(-INFINITY), block.load(scores_) - V(best_rival));
      block.store(rival_alpha_, alpha);
      block.store(exp_alpha_, math::scaled_exp(alpha));
      block.write(history, math::where(block.is(label_), V(lead_), alpha));
    });

    previous_label_ = label_;
    if (move_to_next_step()) return;
    const S* const stop = typed(job_.stop);
    terms_.add_from_log(log_sum_over_rivals(stop), lead_ + stop[previous_label_]);
    write_loss();
  }

 private:
  // Clears the history of the steps that it passes over. Returns false at the sequence's end.
  TPO_INLINE bool move_to_next_step() {
    const int64_t passed = t_ + 1;
    t_ = steps_.after(t_);
    const int64_t end_of_passed = is_running() ? t_ : job_.steps;
    if (passed < end_of_passed) {
      std::fill(job_.incoming<S>(steps_.position(passed)),
                job_.incoming<S>(steps_.position(end_of_passed)), S(0));
    }
    if (!is_running()) return false;
    label_ = steps_.label(t_);
    if (label_ < 0) [[unlikely]] {
      bad_label_ = true;
      label_ = 0;
    }
    return true;
  }

  void write_loss() { static_cast<S*>(job_.losses)[steps_.index] = terms_.finish(); }

  TPO_INLINE void add_loss_term() {
    const S own = lead_ + job_.shifted<S>(previous_label_, label_);
    if (math::term_underflows(rivals_[label_], own)) [[unlikely]] {
      terms_.add_from_log(log_rivals_into(label_), own);
    } else {
      terms_.add(rivals_[label_], own);
    }
  }

  // Sets scores_ to `incoming`, by a log-sum-exp, for the block's tags whose bits are set.
  template <class Block>
  __attribute__((noinline, flatten)) void set_exact_incoming(const Block block, uint32_t bits) {
    const auto for_each_term = [&](const auto& body) TPO_LAMBDA {
      for (int64_t i = 0; i < tags; ++i) {
        if (rival_alpha_[i] == S(-INFINITY)) continue;
        body(V(rival_alpha_[i]) + shifted_from<S>(job_, i, block));
      }
    };
    V largest(math::kLowest<S>), sum(0);
    for_each_term([&](V term) TPO_LAMBDA { largest = math::update_max(largest, term); });
    const bool is_reached = bits & block.bits(largest > V(math::kLowest<S>));
    if (is_reached)
      for_each_term([&](V term) TPO_LAMBDA { sum = sum + math::exp_nonpositive(term - largest); });
    const V shifted = shifted_from<S>(job_, previous_label_, block);
    const V is_empty = sum == V(0);
    const V log_rivals =
        math::where(is_empty, V(-INFINITY), largest + math::log(math::where(is_empty, V(1), sum)));
    S exact[kStep<S>];
    store_step(exact, math::incoming_from_logs(log_rivals, lead_, shifted));
    for_each_bit(bits, [&](int lane) { scores_[block.first + lane] = exact[lane]; });
    allow_interruption(tags * kStep<S>);
  }

  // log(rivals[t,j]), as a log-sum-exp. It overwrites exp_alpha_, whose product has been taken.
  __attribute__((noinline)) S log_rivals_into(int64_t j) const {
    S* const column = exp_alpha_;
    for (int64_t i = 0; i < tags; ++i) column[i] = job_.shifted<S>(i, j);
    allow_interruption(tags);
    return log_sum_over_rivals(column);
  }

  // log(sum_i exp(alpha[i] + scores[i])), over the rivals i.
  __attribute__((noinline)) S log_sum_over_rivals(const S* scores) const {
    const S largest = max(this->max_of_sums(rival_alpha_, scores), math::kLowest<S>);
    Vec<S> sums(0);
    for_each_block([&](auto block) TPO_LAMBDA {
      const V log_terms = block.load(rival_alpha_) + block.load(scores) - V(largest);
      block.add_to(sums, math::exp_nonpositive(log_terms));
    });
    return largest + std::log(sum_lanes(sums));
  }

  const CrfLossJob& job_;
  std::atomic<bool>& bad_label_;
  S* const exp_alpha_;    // scaled, and 0 at the label's tag
  S* const rivals_;       // scaled
  S* const rival_alpha_;  // -inf at the label's tag
  S* const scores_;       // alpha, before the rivals' largest is subtracted
  S* const buffer_;

  SequenceSteps steps_;
  int64_t t_ = 0;
  int64_t label_ = 0, previous_label_ = 0;
  S lead_ = 0;  // of the step before t_, until prepare_next()
  LossTerms<S> terms_;
};

template <class S>
void crf_loss(const CrfLossJob& job, Context& context) {
  if (goes_across_sequences<S>(job)) return loss_across_sequences<S>(job, context);
  std::atomic<bool> bad_label{false};
  parallel(job.batch, job.steps * TagLoops<S>{job}.step_cost(), [&](int64_t begin, int64_t end) {
    run_in_slots<S>(job, job.factors.by_source, begin, end, [&](const SlotArrays<S>& arrays) {
      return Forward<S>(job, arrays, bad_label);
    });
  });
  context.bad_label = bad_label;
}

}  // namespace

template <>
void run(const CrfLossJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_loss<double>(job, context);
  } else {
    crf_loss<float>(job, context);
  }
}

}  // namespace tpo::CPU_CAPABILITY
