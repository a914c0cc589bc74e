// The CRF's gradient and marginals on the CPU. Read math/crf.h first, which defines the terms.
//
//   Backward        walks a sequence from its last step to its first, in a slot (recursion.h). It
//                   writes the gradient of each step's potentials, and hands its marginals back.
//   TransitionGrad  sums the pairs over a segment (jobs/sequences.h). For the rivals, that is
//                   exp(shifted) times a product of two (positions, tags) matrices.
#include <utility>

#include "cpu/crf/across_sequences.h"
#include "cpu/crf/recursion.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
struct SavedArrival : math::Arrival<S> {
  bool has_remote_tags;
};

// What Backward saves for TransitionGrad. Both pointers are null if that will not run.
template <class S>
struct SavedSteps {
  static constexpr int64_t kRows = 3;

  S* rows;  // (positions, kRows, covered_tags)
  SavedArrival<S>* arrivals;
  int64_t covered_tags;

  bool are_wanted() const { return arrivals != nullptr; }

  // The weight times exp(alpha[t-1,i]). It is 0 at the label's tag, and where nothing arrives.
  S* sources(int64_t position) const { return rows + position * kRows * covered_tags; }
  // 0 where nothing arrives.
  S* ratios(int64_t position) const { return sources(position) + covered_tags; }
  // The gradient of the transitions out of the label's tag.
  S* own_grads(int64_t position) const { return ratios(position) + covered_tags; }
};

template <class S>
class Backward : TagLoops<S> {
  using V = Step<S>;
  using Loops = TagLoops<S>;
  using Loops::typed, Loops::tags, Loops::covered_tags, Loops::for_each_block;

 public:
  Backward(const CrfGradJob& job, const SavedSteps<S>& saved, const SlotArrays<S>& arrays)
      : Loops{job},
        job_(job),
        saved_(saved),
        ratios_(arrays.vector),
        marginals_(arrays.product),
        exp_alpha_(arrays.own[0]),
        own_pairs_(arrays.own[1]),
        buffer_(arrays.own[2]) {}

  void start(int64_t sequence) {
    steps_ = SequenceSteps(job_, sequence);
    grad_loss_ = job_.grad_loss<S>(sequence);
    t_ = steps_.before(steps_.end);
    clear_steps(t_ + 1, job_.steps);
    if (!is_running()) return void(std::fill_n(grad_start(), 2 * tags, S(0)));
    label_ = valid_label(t_);
    find_last_marginals();
    is_last_ = true;
    prepare_next();
  }

  bool is_running() const { return t_ >= 0; }

  // Completes the marginals of step t_, but for dividing them by their sum.
  TPO_INLINE void take_product() {
    prefetch_earlier_step();
    const S* const alpha = job_.alpha<S>(steps_.position(t_));
    Vec<S> sums(0);
    for_each_block([&](auto block) TPO_LAMBDA {
      const V rival_alpha =
          math::where(block.is(label_), V(-INFINITY), block.read(alpha, -INFINITY));
      const V exp_alpha = math::exp_nonpositive(rival_alpha);
      const V marginals = exp_alpha * block.load(marginals_) * V(1 / math::kScale);
      block.store(exp_alpha_, exp_alpha);
      block.store(marginals_, marginals);
      block.add_to(sums, marginals);
    });
    rivals_marginal_ = sum_lanes(sums);
    if (has_remote_tags_) [[unlikely]]
      add_remote_pairs();
    if (saved_.are_wanted()) save_arrival();
  }

  // Writes the gradient of step t_, and hands its marginals to the step before.
  __attribute__((noinline)) void prepare_next() {
    write_grad();
    const int64_t later = t_;
    later_position_ = steps_.position(later);
    later_label_ = label_;
    t_ = steps_.before(later);
    clear_steps(t_ + 1, later);
    if (is_running()) {
      label_ = valid_label(t_);
      find_ratios_and_own_pairs();
    } else {
      copy_run(grad_start(), buffer_, tags);
      save_no_arrival(later_position_);
    }
  }

 private:
  // Forward rejects a bad label. If a direct call still brings one, it must stay within bounds.
  TPO_INLINE int64_t valid_label(int64_t t) const { return max<int64_t>(steps_.label(t), 0); }

  S* grad_start() const { return static_cast<S*>(job_.grad_start_stop) + steps_.index * 2 * tags; }
  S* grad_stop() const { return grad_start() + tags; }

  TPO_INLINE void prefetch_earlier_step() const {
    const int64_t position = steps_.position(t_);
    prefetch_row(job_.incoming<S>(0), position, 2 * tags, /*direction=*/-1);
    if (job_.grad_dtype == Types::of<S>)
      prefetch_row(typed(job_.grad_potentials), position, tags, /*direction=*/-1);
    if (!saved_.are_wanted()) return;
    prefetch_row(saved_.rows, position, saved_.kRows * covered_tags, /*direction=*/-1);
    prefetch_row(saved_.arrivals, position, 1, /*direction=*/-1);
  }

  TPO_INLINE void clear_steps(int64_t begin, int64_t end) const {
    if (begin == end) return;
    Types::visit_floating(job_.grad_dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      T* const grad = static_cast<T*>(job_.grad_potentials);
      std::fill(grad + steps_.position(begin) * tags, grad + steps_.position(end) * tags, T(0));
    });
    for (int64_t t = begin; t < end; ++t) save_no_arrival(steps_.position(t));
  }

  void save_no_arrival(int64_t position) const {
    if (!saved_.are_wanted()) return;
    saved_.arrivals[position].source = math::Arrival<S>::kNone;
    for_each_block([&](auto block) TPO_LAMBDA {
      block.store(saved_.sources(position), V(0));
      block.store(saved_.ratios(position), V(0));
    });
  }

  void find_last_marginals() {
    const S* const alpha = job_.alpha<S>(steps_.position(t_));
    const S* const stop = typed(job_.stop);
    for_each_block([&](auto block)
                       TPO_LAMBDA { block.store(buffer_, block.read(alpha, -INFINITY)); });
    const S largest = max(this->max_of_sums(buffer_, stop), math::kLowest<S>);
    Vec<S> sums(0);
    for_each_block([&](auto block) TPO_LAMBDA {
      const V terms = math::exp_nonpositive(block.load(buffer_) + block.load(stop) - V(largest));
      block.store(marginals_, terms);
      block.add_to(sums, math::unless(block.is(label_), terms));
    });
    label_marginal_ = marginals_[label_];
    rivals_marginal_ = sum_lanes(sums);
  }

  TPO_INLINE S normalizer() const { return math::normalizer(label_marginal_ + rivals_marginal_); }

  // Also completes marginals_, and leaves the gradient in buffer_.
  TPO_INLINE void write_grad() {
    const S scale = normalizer();
    const S label_marginal = label_marginal_ * scale;
    const S label_grad =
        job_.grad ? math::less_one(label_marginal, rivals_marginal_ * scale) : label_marginal;
    const int64_t offset = steps_.position(t_) * tags;
    const bool converts = job_.grad_dtype != Types::of<S>;
    for_each_block([&](auto block) TPO_LAMBDA {
      const V marginals = block.load(marginals_) * V(scale);
      const V grad = V(grad_loss_) * math::where(block.is(label_), V(label_grad), marginals);
      block.store(marginals_, math::where(block.is(label_), V(label_marginal), marginals));
      block.store(buffer_, grad);
      if (!converts) block.write(static_cast<S*>(job_.grad_potentials) + offset, grad);
    });
    if (converts) scatter(job_.grad_potentials, job_.grad_dtype, offset, buffer_, tags);
    if (std::exchange(is_last_, false)) copy_run(grad_stop(), buffer_, tags);
  }

  // For the pairs between step t_ and the later one, whose marginals are still in marginals_.
  TPO_INLINE void find_ratios_and_own_pairs() {
    const int64_t position = steps_.position(t_);
    const S lead = job_.alpha<S>(position)[label_];
    const S rivals_marginal = rivals_marginal_ * normalizer();
    Vec<S> stray_sums(0);
    uint32_t remote_bits = 0;
    for_each_block([&](auto block) TPO_LAMBDA {
      const V marginals = block.load(marginals_);
      const V incoming = block.read(job_.incoming<S>(later_position_), 0);
      const V ratios = math::marginal_ratio(marginals, rivals_marginal, lead, incoming);
      const V own = math::levelled_own(lead, shifted_from<S>(job_, label_, block));
      const V own_pairs = marginals * math::fraction_of_incoming<S>(own, incoming);
      block.store(ratios_, ratios);
      block.store(own_pairs_, own_pairs);
      block.add_to(stray_sums, math::unless(block.is(later_label_), own_pairs));
      remote_bits |= block.bits(ratios < V(0));
    });
    stray_pairs_ = sum_lanes(stray_sums);
    label_marginal_ = stray_pairs_ + own_pairs_[later_label_];
    has_remote_tags_ = remote_bits != 0;
  }

  __attribute__((noinline)) void add_remote_pairs() {
    const math::Arrival<S> arrival{.previous = steps_.position(t_), .source = int(label_)};
    for (int64_t j = 0; j < tags; ++j) {
      if (!(ratios_[j] < 0)) continue;
      for (int64_t i = 0; i < tags; ++i) {
        if (i == label_) continue;
        marginals_[i] -= ratios_[j] * arrival.rival_fraction(job_, later_position_, i, j);
      }
      allow_interruption(tags);
    }
    Vec<S> sums(0);
    for_each_block([&](auto block) TPO_LAMBDA { block.add_to(sums, block.load(marginals_)); });
    rivals_marginal_ = sum_lanes(sums);
  }

  TPO_INLINE void save_arrival() {
    const S scale = normalizer();
    const S label_pair = own_pairs_[later_label_] * scale;
    const S label_grad =
        grad_loss_ * math::less_one(label_pair, (rivals_marginal_ + stray_pairs_) * scale);
    const V weight(grad_loss_ * scale);
    saved_.arrivals[later_position_] = {{steps_.position(t_), grad_loss_ * scale, int(label_)},
                                        has_remote_tags_};
    for_each_block([&](auto block) TPO_LAMBDA {
      block.store(saved_.sources(later_position_), weight * block.load(exp_alpha_));
      block.store(saved_.ratios(later_position_), block.load(ratios_));
      block.store(
          saved_.own_grads(later_position_),
          math::where(block.is(later_label_), V(label_grad), weight * block.load(own_pairs_)));
    });
  }

  const CrfGradJob& job_;
  const SavedSteps<S>& saved_;
  S* const ratios_;     // of the later step
  S* const marginals_;  // at first the product of ratios_ and the factors
  S* const exp_alpha_;  // 0 at the label's tag
  S* const own_pairs_;  // those that start at the label's tag
  S* const buffer_;

  SequenceSteps steps_;
  S grad_loss_ = 0;
  int64_t t_ = -1;
  int64_t label_ = 0;
  bool is_last_ = false;
  // Two parts of the sum of step t_'s marginals.
  S label_marginal_ = 0, rivals_marginal_ = 0;

  // The step after t_, which has been written.
  int64_t later_position_ = 0;
  int64_t later_label_ = 0;
  bool has_remote_tags_ = false;
  S stray_pairs_ = 0;  // the sum of the own pairs that end in a rival
};

// One task of the gradient of the transitions: one segment's sums for a group of source tags.
template <class S>
class TransitionGrad : TagLoops<S> {
  using V = Step<S>;
  using Loops = TagLoops<S>;
  using Loops::typed, Loops::tags, Loops::covered_tags, Loops::for_each_block;

 public:
  static constexpr int64_t kGroupSources = 32;

  TransitionGrad(const CrfGradJob& job, const SavedSteps<S>& saved, int64_t segment, int64_t group)
      : Loops{job},
        job_(job),
        saved_(saved),
        segment_(segment),
        first_source_(group * kGroupSources),
        end_source_(min(first_source_ + kGroupSources, tags)),
        first_position_(segment * job.segment_size),
        end_position_(min(first_position_ + job.segment_size, job.batch * job.steps)) {}

  void run() const {
    sum_pairs_of_rivals();
    for (int64_t position = first_position_; position < end_position_; ++position) {
      const SavedArrival<S>& arrival = saved_.arrivals[position];
      if (arrival.source == arrival.kNone) continue;
      if (arrival.source >= first_source_ && arrival.source < end_source_) {
        S* const to = sums(arrival.source);
        const S* const own_grads = saved_.own_grads(position);
        for_each_block([&](auto block)
                           TPO_LAMBDA { block.store(to, block.load(to) + block.load(own_grads)); });
      }
      if (arrival.has_remote_tags) add_remote_pairs(arrival, position);
    }
  }

 private:
  // The segment's sums for source i, with an entry for each target.
  S* sums(int64_t i) const {
    return static_cast<S*>(job_.segment_sums) + (segment_ * tags + i) * job_.padded_tags;
  }

  void sum_pairs_of_rivals() const {
    const int64_t pitch = saved_.kRows * covered_tags;
    const TagProduct<S> product{.rows = end_source_ - first_source_,
                                .depth = end_position_ - first_position_,
                                .columns = covered_tags,
                                .left = saved_.sources(first_position_) + first_source_,
                                .left_row_stride = 1,
                                .left_depth_stride = pitch,
                                .right = saved_.ratios(first_position_),
                                .right_pitch = pitch,
                                .out = sums(first_source_),
                                .out_pitch = job_.padded_tags};
    product.multiply();
    // exp(shifted) is the same at every step, so it is applied once, to the sum.
    for (int64_t i = first_source_; i < end_source_; ++i) {
      const S* const factors = typed(job_.factors.by_source) + i * job_.padded_tags;
      for_each_block([&](auto block) TPO_LAMBDA {
        block.store(sums(i), math::times_factor(block.load(sums(i)), block.load(factors)));
      });
    }
  }

  __attribute__((noinline)) void add_remote_pairs(const SavedArrival<S>& arrival,
                                                  int64_t position) const {
    const S* const ratios = saved_.ratios(position);
    for (int64_t j = 0; j < tags; ++j) {
      if (!(ratios[j] < 0)) continue;
      for (int64_t i = first_source_; i < end_source_; ++i) {
        if (i == arrival.source) continue;
        sums(i)[j] -= arrival.weight * ratios[j] * arrival.rival_fraction(job_, position, i, j);
      }
    }
  }

  const CrfGradJob& job_;
  const SavedSteps<S>& saved_;
  const int64_t segment_;
  const int64_t first_source_, end_source_;
  const int64_t first_position_, end_position_;
};

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  if (goes_across_sequences<S>(job)) return grad_across_sequences<S>(job, context);
  const TagLoops<S> loops{job};
  const int64_t positions = job.batch * job.steps;
  SavedSteps<S> saved = {.covered_tags = loops.covered_tags};
  if (job.segment_sums) {
    saved.rows = context.scratch_for<S>(positions * saved.kRows * loops.covered_tags);
    saved.arrivals = context.scratch_for<SavedArrival<S>>(positions);
  }
  parallel(job.batch, job.steps * loops.step_cost(), [&](int64_t begin, int64_t end) {
    run_in_slots<S>(job, job.factors.by_target, begin, end,
                    [&](const SlotArrays<S>& arrays) { return Backward<S>(job, saved, arrays); });
  });
  if (!job.segment_sums) return;

  const int64_t groups = ceil_div(job.tags, TransitionGrad<S>::kGroupSources);
  const int64_t task_cost = 2 * job.segment_size * loops.covered_tags;  // a segment of two arrays
  parallel(job.segments * groups, task_cost, [&](int64_t begin, int64_t end) {
    const FlushDenormals flush;
    for (int64_t task = begin; task < end; ++task) {
      TransitionGrad<S>(job, saved, /*segment=*/task / groups, /*group=*/task % groups).run();
    }
  });
}

}  // namespace

template <>
void run(const CrfGradJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_grad<double>(job, context);
  } else {
    crf_grad<float>(job, context);
  }
}

}  // namespace tpo::CPU_CAPABILITY
