// The CRF loss and its gradient on the CPU. Read math/crf.h first: it derives the recursions, and
// defines alpha, incoming, marginal, ratio, pair and what it means for a tag to underflow.
//
//   Forward         A thread takes whole sequences, and each SIMD lane takes a tag. It walks the
//                   steps upwards, and saves each step's incoming and alpha.
//   Backward        In the same way it walks the steps downwards, turns each step's marginals into
//                   the gradient of its potentials, and hands them back to the step before.
//   TransitionGrad  The sum of pair[t,i,j] over all steps is exp(shifted[i,j]) times a product of
//                   two (positions, tags) matrices, exp(alpha) and ratio, which Backward saves.
//                   Threads share that product by segment and by target tag.
//
// A position is one step of one sequence, and a segment is a range of positions (jobs/sequences.h).
// Step, kStep, load_step and store_step refer to SIMD vectors, not to the steps of a sequence.
#include <atomic>

#include "cpu/common/elementary.h"
#include "cpu/common/lane_bits.h"
#include "cpu/crf/tag_arrays.h"
#include "math/label_smooth.h"  // for is_class_index

namespace tpo::CPU_CAPABILITY {
namespace {

// The loops that the three passes share.
template <class S>
struct CrfLoops : TagLoops<S> {
  using V = Step<S>;
  using TagLoops<S>::for_each_tag_block;

  // Returns -1 for a label that is no tag.
  static int64_t label_at(const CrfSequences& job, int64_t sequence, int64_t t) {
    const double label = Types::visit(job.label_dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      return double(static_cast<const T*>(job.labels)[job.position(sequence, t)]);
    });
    return math::is_class_index(label, job.tags) ? int64_t(label) : -1;
  }

  // log(sum_j exp(a[j] + b[j]))
  S log_sum_exp(const S* a, const S* b) const {
    const S largest = max(this->max_of_sums(a, b), math::kLowest<S>);
    V sum(0);
    for_each_tag_block([&](int64_t j) {
      sum = sum + math::exp_nonpositive(load_step(a + j) + load_step(b + j) - V(largest));
    });
    return largest + std::log(sum_lanes(sum));
  }

  // out[j] = sum_i vector[i] * matrix[i, j]
  void multiply(S* out, const S* vector, const void* matrix) const {
    const auto multiply_add = [](const Vec<S>& sum, const Vec<S>& a, const Vec<S>& b) {
      return at::vec::fmadd(a, b, sum);
    };
    this->vector_matrix_product(out, vector, matrix, /*initial=*/0, multiply_add);
  }

  // Calls body(tag, marginal) for each tag of [begin, end) that underflows. The ratio of such a tag
  // holds its negated marginal.
  template <class Body>
  static TPO_INLINE void for_each_underflowing_tag(const S* ratios, int64_t begin, int64_t end,
                                                   const Body& body) {
    for (int64_t j = begin; j < end; j += kStep<S>) {
      for_each_bit(lane_bits(load_step(ratios + j) < V(0)), [&](int lane) {
        const int64_t tag = j + lane;
        if (tag < end) body(tag, -ratios[tag]);
      });
    }
  }

  // For a tag j that underflows, and every tag i:
  //
  //   out[i] += scale * exp(previous_alpha[i] + shifted[i,j] - incoming)
  //
  // With j's marginal as the scale, that adds pair[t,i,j].
  void add_pairs_in_log_space(S* out, const CrfSequences& job, const S* previous_alpha, int64_t j,
                              S incoming, S scale) const {
    const S* const shifted = this->matrix_row(job.shifted.by_target, j);
    for_each_tag_block([&](int64_t i) {
      const V log_term = load_step(previous_alpha + i) + load_step(shifted + i);
      const V fraction = math::fraction_of_sum(log_term, incoming);
      store_step(out + i, fmadd(V(scale), fraction, load_step(out + i)));
    });
  }
};

template <class S>
class Forward : CrfLoops<S> {
  using V = Step<S>;
  using Loops = CrfLoops<S>;
  using Loops::typed, Loops::tags, Loops::fill, Loops::for_each_tag_block, Loops::log_sum_exp;

 public:
  explicit Forward(const CrfLossJob& job) : Loops{{job}}, job_(job) {
    fill(potentials_, -INFINITY);
    fill(sums_, 0);
    fill(incoming_, 0);
  }

  // Writes a sequence's loss and history. Returns false if one of its labels is no tag.
  bool run(int64_t sequence) {
    const int64_t length = job_.lengths[sequence];
    S& loss = static_cast<S*>(job_.losses)[sequence];
    loss = 0;
    // Clear the history past the sequence's end.
    std::fill(job_.incoming<S>(sequence, length), job_.incoming<S>(sequence, job_.steps), S(0));
    if (length == 0) return true;

    double sum_of_step_max = 0;
    double label_score = 0;
    int64_t label = 0;
    for (int64_t t = 0; t < length; ++t) {
      const int64_t previous_label = label;
      label = this->label_at(job_, sequence, t);
      if (label < 0) return false;
      this->read_potentials(potentials_, sequence, t);
      if (t == 0) {
        label_score += typed(job_.start)[label];
        fill(incoming_, 0);
      } else {
        label_score += typed(job_.transitions)[previous_label * tags + label];
        compute_incoming();
      }
      label_score += potentials_.data[label];
      sum_of_step_max += compute_alpha(typed(t == 0 ? job_.start : job_.column_max));
      copy_run(job_.incoming<S>(sequence, t), incoming_.data, tags);
      copy_run(job_.alpha<S>(sequence, t), alpha_.data, tags);
    }
    const S log_final_sum = log_sum_exp(alpha_.data, typed(job_.stop));
    *job_.log_final_sum<S>(sequence) = log_final_sum;
    loss = math::crf_loss(sum_of_step_max + log_final_sum, label_score + typed(job_.stop)[label]);
    return true;
  }

 private:
  // Sets incoming_, while alpha_ and exp_alpha_ are still those of the step before.
  void compute_incoming() {
    this->multiply(sums_.data, exp_alpha_.data, job_.exp_shifted.by_source);
    for_each_tag_block([&](int64_t j) {
      const V incoming = math::incoming_from_sum(load_step(sums_.data + j));
      store_step(incoming_.data + j, incoming);
      // A tag with a potential of -inf, like the padding, has an alpha of -inf in any case.
      const V is_allowed = load_step(potentials_.data + j) > V(-INFINITY);
      const V underflows = incoming < V(math::kUnderflowBound<S>);
      for_each_bit(lane_bits(underflows & is_allowed), [&](int lane) {
        const S* const shifted = this->matrix_row(job_.shifted.by_target, j + lane);
        incoming_.data[j + lane] = log_sum_exp(alpha_.data, shifted);
      });
    });
  }

  // Sets alpha_ to incoming_ + bias + potentials_ - step_max, and exp_alpha_ to its exponential.
  // Returns step_max.
  S compute_alpha(const S* bias) {
    V maxima(math::kLowest<S>);
    for_each_tag_block([&](int64_t j) {
      const V score =
          load_step(incoming_.data + j) + load_step(bias + j) + load_step(potentials_.data + j);
      store_step(alpha_.data + j, score);
      maxima = math::update_max(maxima, score);
    });
    const S step_max = max_lane(maxima);
    for_each_tag_block([&](int64_t j) {
      const V alpha = load_step(alpha_.data + j) - V(step_max);
      store_step(alpha_.data + j, alpha);
      store_step(exp_alpha_.data + j, math::exp_nonpositive(alpha));
    });
    return step_max;
  }

  const CrfLossJob& job_;
  TagArray<S> potentials_;
  TagArray<S> sums_;  // of which incoming_ is the logarithm
  TagArray<S> incoming_;
  TagArray<S> alpha_;
  TagArray<S> exp_alpha_;
};

// What Backward saves for TransitionGrad: the factors of pair[t,i,j] that vary with the step. Both
// are 0 at a position that no transition leads into. All are null if TransitionGrad will not run.
template <class S>
struct PairFactors {
  S* sources;  // (positions, covered_tags): exp(alpha[t-1,i]) times the gradient of the loss
  S* ratios;   // (positions, covered_tags): ratio[t,j]
  math::LabelTransition<S>* labels;  // (positions)

  bool are_wanted() const { return labels != nullptr; }
};

template <class S>
class Backward : CrfLoops<S> {
  using V = Step<S>;
  using Loops = CrfLoops<S>;
  using Loops::typed, Loops::tags, Loops::covered_tags, Loops::fill, Loops::for_each_tag_block;

 public:
  Backward(const CrfGradJob& job, const PairFactors<S>& saved)
      : Loops{{job}}, job_(job), saved_(saved) {
    fill(alpha_, -INFINITY);
    fill(incoming_, 0);
    fill(sums_, 0);
  }

  // Writes a sequence's gradients of the potentials, start and stop, and saves its PairFactors.
  void run(int64_t sequence) {
    const int64_t length = job_.lengths[sequence];
    const S grad_loss = job_.grad_loss<S>(sequence);
    S* const grad_start = static_cast<S*>(job_.grad_start_stop) + sequence * 2 * tags;
    S* const grad_stop = grad_start + tags;
    std::fill_n(grad_start, 2 * tags, S(0));
    fill(grad_, 0);
    for (int64_t t = length; t < job_.steps; ++t) {
      write_grad_potentials(sequence, t);
      save_no_transition(sequence, t);
    }
    if (length == 0) return;

    compute_last_marginal(sequence, length);
    int64_t label = valid_label_at(sequence, length - 1);
    for (int64_t t = length - 1;; --t) {
      compute_grad(label, grad_loss);
      write_grad_potentials(sequence, t);
      if (t == length - 1) copy_run(grad_stop, grad_.data, tags);
      if (t == 0) break;
      const int64_t previous_label = valid_label_at(sequence, t - 1);
      if (saved_.are_wanted()) {
        saved_.labels[job_.position(sequence, t)] = {
            .grad_loss = grad_loss, .source = int16_t(previous_label), .target = int16_t(label)};
      }
      step_back(sequence, t, grad_loss);
      label = previous_label;
    }
    copy_run(grad_start, grad_.data, tags);
    save_no_transition(sequence, /*t=*/0);
  }

 private:
  // Forward rejects a bad label. If a direct call still brings one, it must stay within bounds.
  int64_t valid_label_at(int64_t sequence, int64_t t) const {
    return max<int64_t>(this->label_at(job_, sequence, t), 0);
  }

  TPO_INLINE void compute_last_marginal(int64_t sequence, int64_t length) {
    this->read_tags(alpha_, job_.alpha<S>(sequence, length - 1));
    for_each_tag_block([&](int64_t j) {
      const V log_term = load_step(alpha_.data + j) + load_step(typed(job_.stop) + j);
      store_step(marginal_.data + j,
                 math::fraction_of_sum(log_term, *job_.log_final_sum<S>(sequence)));
    });
  }

  TPO_INLINE void compute_grad(int64_t label, S grad_loss) {
    for_each_tag_block([&](int64_t j) {
      const V one_hot = V(1) & (lane_numbers<S>() == V(label - j));
      store_step(grad_.data + j, V(grad_loss) * (load_step(marginal_.data + j) - one_hot));
    });
  }

  void write_grad_potentials(int64_t sequence, int64_t t) const {
    const int64_t offset = job_.position(sequence, t) * tags;
    if (job_.dtype == Types::of<S>) {
      copy_run(static_cast<S*>(job_.grad_potentials) + offset, grad_.data, tags);
    } else {
      scatter(job_.grad_potentials, job_.dtype, offset, grad_.data, tags);
    }
  }

  void save_no_transition(int64_t sequence, int64_t t) const {
    if (!saved_.are_wanted()) return;
    constexpr int16_t kNone = math::LabelTransition<S>::kNone;
    const int64_t position = job_.position(sequence, t);
    saved_.labels[position] = {.grad_loss = 0, .source = kNone, .target = kNone};
    std::fill_n(saved_.sources + position * covered_tags, covered_tags, S(0));
    std::fill_n(saved_.ratios + position * covered_tags, covered_tags, S(0));
  }

  // Turns marginal_ from step t's into step t-1's, and saves the factors of the pairs between them.
  void step_back(int64_t sequence, int64_t t, S grad_loss) {
    const int64_t saved_offset = job_.position(sequence, t) * covered_tags;
    S* const ratios = saved_.are_wanted() ? saved_.ratios + saved_offset : unsaved_ratios_.data;
    this->read_tags(incoming_, job_.incoming<S>(sequence, t));
    this->read_tags(alpha_, job_.alpha<S>(sequence, t - 1));
    for_each_tag_block([&](int64_t j) {
      const V ratio =
          math::marginal_ratio<S>(load_step(marginal_.data + j), load_step(incoming_.data + j));
      store_step(ratios + j, ratio);
      store_step(clamped_ratios_.data + j, math::at_least(ratio, V(0)));
    });
    this->multiply(sums_.data, clamped_ratios_.data, job_.exp_shifted.by_target);
    for_each_tag_block([&](int64_t i) {
      const V exp_alpha = math::exp_nonpositive(load_step(alpha_.data + i));
      store_step(marginal_.data + i, exp_alpha * load_step(sums_.data + i));
      if (saved_.are_wanted()) {
        store_step(saved_.sources + saved_offset + i, exp_alpha * V(grad_loss));
      }
    });
    this->for_each_underflowing_tag(ratios, 0, tags, [&](int64_t j, S marginal) {
      this->add_pairs_in_log_space(marginal_.data, job_, alpha_.data, j, incoming_.data[j],
                                   marginal);
    });
  }

  const CrfGradJob& job_;
  const PairFactors<S>& saved_;
  TagArray<S> alpha_;
  TagArray<S> incoming_;
  TagArray<S> marginal_;
  TagArray<S> unsaved_ratios_;  // where the ratios go if saved_ has no room for them
  TagArray<S> clamped_ratios_;  // with 0 for a tag that underflows
  TagArray<S> sums_;            // sum_j exp(shifted[i,j]) * clamped_ratios_[j]
  TagArray<S> grad_;            // of the current step's potentials
};

// One task of the gradient of the transitions: one segment's sums for a group of target tags.
template <class S>
class TransitionGrad : CrfLoops<S> {
  using V = Step<S>;
  using Loops = CrfLoops<S>;
  using Loops::tags, Loops::covered_tags, Loops::for_each_tag_block;

  // The product is tiled: a few targets' sums stay in registers, and share each load of the
  // sources, over a range of positions that stays in the cache for the next targets.
  static constexpr int64_t kTileTargets = 4;
  static constexpr int64_t kTilePositions = 128;

 public:
  // A group starts on a whole block of lanes in any instruction set.
  static constexpr int64_t kGroupTargets = Sequences::kTagAlignment;

  TransitionGrad(const CrfGradJob& job, const PairFactors<S>& saved, int64_t segment, int64_t group)
      : Loops{{job}},
        job_(job),
        saved_(saved),
        segment_(segment),
        first_target_(group * kGroupTargets),
        end_target_(min(first_target_ + kGroupTargets, tags)),
        first_position_(segment * job.segment_size),
        end_position_(min(first_position_ + job.segment_size, job.batch * job.steps)) {}

  void run() const {
    std::fill(sums(first_target_), sums(end_target_), S(0));
    for (int64_t begin = first_position_; begin < end_position_; begin += kTilePositions) {
      for (int64_t j = first_target_; j < end_target_; j += kTileTargets) {
        add_tile_of_product(j, begin, min(begin + kTilePositions, end_position_));
      }
    }
    multiply_by_exp_shifted();
    add_labels_and_underflowing_tags();
  }

 private:
  // The segment's sums for target j, with an entry for each source tag.
  S* sums(int64_t j) const {
    return static_cast<S*>(job_.segment_sums) + (segment_ * tags + j) * job_.padded_tags;
  }

  // Adds sources[position, i] * ratios[position, j + k] over [begin, end) to sums(j + k)[i]. The
  // clamp leaves out the tags that underflow.
  void add_tile_of_product(int64_t j, int64_t begin, int64_t end) const {
    for_each_tag_block([&](int64_t i) {
      V products[kTileTargets] = {V(0), V(0), V(0), V(0)};
      for (int64_t position = begin; position < end; ++position) {
        const int64_t offset = position * covered_tags;
        const V sources = load_step(saved_.sources + offset + i);
#pragma GCC unroll 4
        for (int k = 0; k < kTileTargets; ++k) {
          const Vec<S> ratio = clamp_min(Vec<S>(saved_.ratios[offset + j + k]), Vec<S>(0));
          products[k] = fmadd(V(ratio, ratio), sources, products[k]);
        }
      }
      for (int k = 0; k < min(kTileTargets, end_target_ - j); ++k) {
        store_step(sums(j + k) + i, load_step(sums(j + k) + i) + products[k]);
      }
    });
  }

  // This factor of pair[t,i,j] is the same at every step, so it is applied once, to the sum.
  void multiply_by_exp_shifted() const {
    for (int64_t j = first_target_; j < end_target_; ++j) {
      const S* const exp_shifted = this->matrix_row(job_.exp_shifted.by_target, j);
      for_each_tag_block([&](int64_t i) {
        const V product = load_step(sums(j) + i);
        store_step(sums(j) + i, math::times_or_zero(product, load_step(exp_shifted + i)));
      });
    }
  }

  // The two terms that the product lacks: -1 for each transition that the label takes, and the
  // pairs that end in a tag that underflows. Both are scaled by the gradient of the loss.
  void add_labels_and_underflowing_tags() const {
    TagArray<S> previous_alpha;
    this->fill(previous_alpha, -INFINITY);
    for (int64_t position = first_position_; position < end_position_; ++position) {
      const math::LabelTransition<S> label = saved_.labels[position];
      if (label.target >= first_target_ && label.target < end_target_) {
        sums(label.target)[label.source] -= label.grad_loss;
      }
      const S* const ratios = saved_.ratios + position * covered_tags;
      this->for_each_underflowing_tag(
          ratios, first_target_, end_target_, [&](int64_t j, S marginal) {
            copy_run(previous_alpha.data, job_.alpha_at<S>(position - 1), tags);
            this->add_pairs_in_log_space(sums(j), job_, previous_alpha.data, j,
                                         job_.incoming_at<S>(position)[j],
                                         marginal * label.grad_loss);
          });
    }
  }

  const CrfGradJob& job_;
  const PairFactors<S>& saved_;
  const int64_t segment_;
  const int64_t first_target_, end_target_;
  const int64_t first_position_, end_position_;
};

template <class S>
void crf_loss(const CrfLossJob& job, Context& context) {
  std::atomic<bool> bad_label{false};
  parallel(job.batch, TagLoops<S>{job}.sequence_cost(), [&](int64_t begin, int64_t end) {
    Forward<S> forward(job);
    for (int64_t sequence = begin; sequence < end; ++sequence) {
      if (!forward.run(sequence)) bad_label = true;
    }
  });
  context.bad_label = bad_label;
}

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  const TagLoops<S> loops{job};
  const int64_t positions = job.batch * job.steps;
  PairFactors<S> saved = {};
  if (job.segment_sums) {
    saved.sources = context.scratch_for<S>(positions * loops.covered_tags);
    saved.ratios = context.scratch_for<S>(positions * loops.covered_tags);
    saved.labels = context.scratch_for<math::LabelTransition<S>>(positions);
  }
  parallel(job.batch, loops.sequence_cost(), [&](int64_t begin, int64_t end) {
    Backward<S> backward(job, saved);
    for (int64_t sequence = begin; sequence < end; ++sequence) backward.run(sequence);
  });
  if (!job.segment_sums) return;

  const int64_t groups = ceil_div(job.tags, TransitionGrad<S>::kGroupTargets);
  const int64_t task_cost = 2 * job.segment_size * loops.covered_tags;  // a segment of both factors
  parallel(job.segments * groups, task_cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      TransitionGrad<S>(job, saved, /*segment=*/task / groups, /*group=*/task % groups).run();
    }
  });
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

template <>
void run(const CrfGradJob& job, Context& context) {
  if (job.dtype == DType::F64) {
    crf_grad<double>(job, context);
  } else {
    crf_grad<float>(job, context);
  }
}

}  // namespace tpo::CPU_CAPABILITY
