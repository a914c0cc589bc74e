#include "cpu/crf/across_sequences.h"

#include <atomic>
#include <utility>

namespace tpo::CPU_CAPABILITY {
namespace {

// What both directions know about a group. An array of V has a value for each tag.
template <class S>
class Group {
 public:
  using V = Step<S>;

  static int64_t count(const CrfSequences& job) { return ceil_div(job.batch, kStep<S>); }
  static int64_t step_cost(const CrfSequences& job) { return 2 * job.tags * job.tags * kStep<S>; }

 protected:
  Group(const CrfSequences& job, int64_t number)
      : crf_(job),
        tags_(job.tags),
        number_(number),
        first_(number * kStep<S>),
        lanes_(min(kStep<S>, job.batch - first_)) {
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      sequences_[lane] = SequenceSteps(job, first_ + lane);
      end_ = max(end_, sequences_[lane].end);
    }
    std::fill_n(labels_, kStep<S>, S(kNoStep));
  }

  static constexpr int kNoStep = -1;
  static constexpr int kMostTags = 17;  // that goes_across_sequences() allows

  static const S* typed(const void* values) { return static_cast<const S*>(values); }
  static S& in_lane(V& values, int64_t lane) { return reinterpret_cast<S*>(&values)[lane]; }
  S transition(int64_t i, int64_t j) const { return typed(crf_.transitions)[i * tags_ + j]; }

  S* history(int64_t t) const {
    return static_cast<S*>(crf_.history) + (number_ * crf_.steps + t) * tags_ * kStep<S>;
  }

  // Sets labels_. Returns false if one is no tag, and then puts tag 0 in its place.
  bool read_labels(int64_t t) {
    bool are_valid = true;
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      const bool has_step = sequences_[lane].has(t);
      const int64_t label = has_step ? sequences_[lane].label(t) : 0;
      are_valid &= label >= 0;
      labels_[lane] = has_step ? max<int64_t>(label, 0) : kNoStep;
    }
    return are_valid;
  }

  // Sets terms[i] to exp(score_of(i) - largest), and returns their sum and `largest`.
  template <class ScoreOf>
  TPO_INLINE math::Pair<V> exponentiate(V* terms, const ScoreOf& score_of) const {
    V largest(math::kLowest<S>);
    for (int64_t i = 0; i < tags_; ++i) {
      terms[i] = score_of(i);
      largest = clamp_min(largest, terms[i]);  // a NaN spoils the sum in any case
    }
    V sum(0);
    for (int64_t i = 0; i < tags_; ++i) {
      terms[i] = math::exp_nonpositive(terms[i] - largest);
      sum = sum + terms[i];
    }
    return {sum, largest};
  }

  const CrfSequences& crf_;
  const int64_t tags_;
  const int64_t number_;
  const int64_t first_;  // sequence
  const int64_t lanes_;  // that have a sequence
  SequenceSteps sequences_[kStep<S>];
  int64_t end_ = 0;     // no sequence has a step from here on
  S labels_[kStep<S>];  // of the current step, or kNoStep
  V terms_[kMostTags];
};

template <class S>
class Forward : Group<S> {
  using V = Step<S>;
  using Base = Group<S>;
  using Base::kMostTags, Base::kNoStep;
  using Base::tags_, Base::lanes_, Base::labels_, Base::terms_, Base::typed, Base::in_lane;

 public:
  Forward(const CrfLossJob& job, int64_t number) : Base(job, number), job_(job) {
    for (V* values : {alpha_, potentials_, onward_}) std::fill_n(values, tags_, V(0));
  }

  // Returns false if a label is no tag.
  bool run() {
    bool are_valid = true;
    for (int64_t t = 0; t < this->end_; ++t) {
      are_valid &= this->read_labels(t);
      read_scores(t);
      take_step();
      for (int64_t j = 0; j < tags_; ++j) store_step(this->history(t) + j * kStep<S>, alpha_[j]);
      allow_interruption(Base::step_cost(job_));
    }
    std::fill(this->history(this->end_), this->history(job_.steps), S(0));
    for (int64_t i = 0; i < tags_; ++i) onward_[i] = V(typed(job_.stop)[i]);
    add_loss_terms(/*goes_on=*/previous_label_ >= V(0));
    std::copy_n(losses_, lanes_, static_cast<S*>(job_.losses) + this->first_);
    return are_valid;
  }

 private:
  void read_scores(int64_t t) {
    Types::visit_floating(job_.dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const int64_t label = labels_[lane];
        if (label == kNoStep) continue;
        const T* const row =
            static_cast<const T*>(job_.potentials) + job_.potentials_offset(this->first_ + lane, t);
        prefetch_row(row, 0, tags_, /*direction=*/1);
        for (int64_t j = 0; j < tags_; ++j) {
          in_lane(potentials_[j], lane) = S(row[j]);
          in_lane(onward_[j], lane) = this->transition(j, label);
        }
      }
    });
  }

  void take_step() {
    const V label = load_step(labels_);
    const V is_step = label >= V(0);
    const V has_begun = previous_label_ >= V(0);
    add_loss_terms(/*goes_on=*/is_step & has_begun);

    V scores[kMostTags];
    V best(math::kLowest<S>);
    for (int64_t j = 0; j < tags_; ++j) {
      const V incoming =
          log_sum_exp([&](int64_t i) TPO_LAMBDA { return alpha_[i] + V(this->transition(i, j)); });
      scores[j] = math::where(has_begun, incoming, V(typed(job_.start)[j])) + potentials_[j];
      best = math::update_max(best, scores[j]);
    }
    for (int64_t j = 0; j < tags_; ++j)
      alpha_[j] = math::where(is_step, scores[j] - best, alpha_[j]);
    previous_label_ = math::where(is_step, label, previous_label_);
  }

  void add_loss_terms(const V& goes_on) {
    V own(0);
    const V log_rivals = log_sum_exp([&](int64_t i) TPO_LAMBDA {
      const V is_label = previous_label_ == V(i);
      const V score = alpha_[i] + onward_[i];
      own = math::where(is_label, score, own);
      return math::where(is_label, V(-INFINITY), score);
    });
    // The clamp gives a forbidden label an infinite loss, even where no rival is possible either.
    const V log_odds = math::at_least(log_rivals, V(math::kLowest<S>)) - own;
    S terms[kStep<S>];
    store_step(terms, math::loss_term(log_odds) & goes_on);
    for (int64_t lane = 0; lane < kStep<S>; ++lane) losses_[lane] += terms[lane];
  }

  template <class ScoreOf>
  TPO_INLINE V log_sum_exp(const ScoreOf& score_of) {
    const auto [sum, largest] = this->exponentiate(terms_, score_of);
    const V is_empty = sum == V(0);
    return math::where(is_empty, V(-INFINITY),
                       largest + math::log(math::where(is_empty, V(1), sum)));
  }

  const CrfLossJob& job_;
  V alpha_[kMostTags];
  V potentials_[kMostTags];
  V onward_[kMostTags];  // what each tag adds by going on to the label's next tag, or by stopping
  V previous_label_{S(kNoStep)};
  double losses_[kStep<S>] = {};
};

template <class S>
class Backward : Group<S> {
  using V = Step<S>;
  using Base = Group<S>;
  using Base::kMostTags, Base::kNoStep;
  using Base::tags_, Base::lanes_, Base::labels_, Base::terms_, Base::typed, Base::in_lane;

 public:
  // `sums` gets the group's gradient of the transitions.
  Backward(const CrfGradJob& job, int64_t number, double* sums)
      : Base(job, number), job_(job), sums_(sums), pair_sums_(tags_ * tags_) {
    std::fill_n(sums, tags_ * tags_, 0.0);
    std::fill_n(pair_sums_.data(), tags_ * tags_, V(0));
    for (V* values : {marginals_, grad_start_, grad_stop_}) std::fill_n(values, tags_, V(0));
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      in_lane(grad_loss_, lane) = job.grad_loss<S>(this->first_ + lane);
    }
  }

  void run() {
    constexpr int64_t kStepsInOneSum = 32;  // of S, before it is added to the doubles
    for (int64_t t = job_.steps - 1; t >= 0; --t) {
      std::fill_n(grad_, tags_, V(0));
      if (t < this->end_) {
        this->read_labels(t);
        take_step(this->history(t));
        if (t % kStepsInOneSum == 0) empty_pair_sums();
      }
      write_grad(t);
      allow_interruption(Base::step_cost(job_));
    }
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      S* const grads = static_cast<S*>(job_.grad_start_stop) + (this->first_ + lane) * 2 * tags_;
      for (int64_t j = 0; j < tags_; ++j) {
        grads[j] = in_lane(grad_start_[j], lane);
        grads[tags_ + j] = in_lane(grad_stop_[j], lane);
      }
    }
  }

 private:
  void take_step(const S* alpha) {
    const V label = load_step(labels_);
    const V is_step = label >= V(0);
    const V is_last = is_step & (later_label_ < V(0));
    V marginals[kMostTags];
    hand_back(marginals, alpha, label, /*hands_back=*/is_step & (later_label_ >= V(0)));
    if (any_lane(is_last)) {
      this->exponentiate(terms_, [&](int64_t i) TPO_LAMBDA {
        return load_step(alpha + i * kStep<S>) + V(typed(job_.stop)[i]);
      });
      for (int64_t i = 0; i < tags_; ++i)
        marginals[i] = math::where(is_last, terms_[i], marginals[i]);
    }

    V sum(0), rivals(0);
    for (int64_t i = 0; i < tags_; ++i) {
      sum = sum + marginals[i];
      rivals = rivals + math::unless(label == V(i), marginals[i]);
    }
    const V scale = math::normalizer(sum);
    for (int64_t i = 0; i < tags_; ++i) {
      V value = marginals[i] * scale;
      marginals_[i] = math::where(is_step, value, marginals_[i]);
      if (job_.grad)
        value = math::where(label == V(i), math::less_one(value, rivals * scale), value);
      grad_[i] = (grad_loss_ * value) & is_step;
      grad_start_[i] = math::where(is_step, grad_[i], grad_start_[i]);
      grad_stop_[i] = math::where(is_last, grad_[i], grad_stop_[i]);
    }
    later_label_ = math::where(is_step, label, later_label_);
  }

  // Sums the pairs between this step and the later one, by source and for the transitions.
  void hand_back(V* marginals, const S* alpha, const V& label, const V& hands_back) {
    std::fill_n(marginals, tags_, V(0));
    V other_pairs(0);  // than the label's own
    for (int64_t j = 0; j < tags_; ++j) {
      const auto score_of = [&](int64_t i) TPO_LAMBDA {
        return load_step(alpha + i * kStep<S>) + V(this->transition(i, j));
      };
      const V ratio = marginals_[j] * math::normalizer(this->exponentiate(terms_, score_of).first);
      const V own_source = math::where(later_label_ == V(j), label, V(kNoStep));
      for (int64_t i = 0; i < tags_; ++i) {
        const V pair = (terms_[i] * ratio) & hands_back;
        const V other_pair = math::unless(own_source == V(i), pair);
        marginals[i] = marginals[i] + pair;
        other_pairs = other_pairs + other_pair;
        V& pair_sum = pair_sums_.data()[i * tags_ + j];
        pair_sum = fmadd(grad_loss_, other_pair, pair_sum);
      }
    }

    V all_pairs(0);
    for (int64_t i = 0; i < tags_; ++i) all_pairs = all_pairs + marginals[i];
    V label_grads = grad_loss_ * math::less_one(all_pairs - other_pairs, other_pairs);
    for_each_bit(lane_bits(hands_back), [&](int lane) {
      sums_[int64_t(labels_[lane]) * tags_ + int64_t(in_lane(later_label_, lane))] +=
          in_lane(label_grads, lane);
    });
  }

  void empty_pair_sums() {
    for (int64_t k = 0; k < tags_ * tags_; ++k)
      sums_[k] += sum_lanes(std::exchange(pair_sums_.data()[k], V(0)));
  }

  void write_grad(int64_t t) {
    Types::visit_floating(job_.grad_dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        T* const row =
            static_cast<T*>(job_.grad_potentials) + job_.position(this->first_ + lane, t) * tags_;
        prefetch_row(row, 0, tags_, /*direction=*/-1);
        for (int64_t j = 0; j < tags_; ++j) row[j] = T(in_lane(grad_[j], lane));
      }
    });
  }

  const CrfGradJob& job_;
  double* const sums_;
  const HeapArray<V> pair_sums_;  // (source, target), since they were last added to sums_
  V grad_loss_{S(0)};
  V later_label_{S(kNoStep)};  // of the step that was taken last
  V marginals_[kMostTags];     // the same
  V grad_[kMostTags];
  V grad_start_[kMostTags], grad_stop_[kMostTags];
};

// Calls body(number) for each group.
template <class S, class Body>
void for_each_group(const CrfSequences& job, const Body& body) {
  parallel(Group<S>::count(job), job.steps * Group<S>::step_cost(job),
           [&](int64_t begin, int64_t end) {
             const FlushDenormals flush;
             for (int64_t number = begin; number < end; ++number) body(number);
           });
}

}  // namespace

template <class S>
void loss_across_sequences(const CrfLossJob& job, Context& context) {
  std::atomic<bool> bad_label{false};
  for_each_group<S>(job, [&](int64_t number) {
    if (!Forward<S>(job, number).run()) bad_label = true;
  });
  context.bad_label = bad_label;
  S* const unused_history =
      static_cast<S*>(job.history) + Group<S>::count(job) * kStep<S> * job.steps * job.tags;
  std::fill(unused_history, job.incoming<S>(job.batch * job.steps), S(0));
}

template <class S>
void grad_across_sequences(const CrfGradJob& job, Context& context) {
  const int64_t pairs = job.tags * job.tags;
  double* const group_sums = context.scratch_for<double>(Group<S>::count(job) * pairs);
  for_each_group<S>(
      job, [&](int64_t number) { Backward<S>(job, number, group_sums + number * pairs).run(); });
  if (!job.segment_sums) return;

  // The first segment gets the whole sum.
  S* const sums = static_cast<S*>(job.segment_sums);
  std::fill_n(sums, job.segments * job.tags * job.padded_tags, S(0));
  for (int64_t k = 0; k < pairs; ++k) {
    double sum = 0;
    for (int64_t number = 0; number < Group<S>::count(job); ++number)
      sum += group_sums[number * pairs + k];
    sums[k / job.tags * job.padded_tags + k % job.tags] = sum;
  }
}

template void loss_across_sequences<float>(const CrfLossJob&, Context&);
template void loss_across_sequences<double>(const CrfLossJob&, Context&);
template void grad_across_sequences<float>(const CrfGradJob&, Context&);
template void grad_across_sequences<double>(const CrfGradJob&, Context&);

}  // namespace tpo::CPU_CAPABILITY
