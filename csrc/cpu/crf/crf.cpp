// A thread takes whole sequences. The gradient of the transitions is then one product of two
// (steps, tags) matrices, cut by shape alone. math/crf.h has the formulas.
#include <atomic>

#include "cpu/common/elementary.h"
#include "cpu/common/lane_bits.h"
#include "cpu/crf/tag_lines.h"
#include "math/label_smooth.h"

namespace tpo::CPU_CAPABILITY {
namespace {

template <class S>
struct CrfLines : TagLines<S> {
  using V = Step<S>;
  using TagLines<S>::for_steps;

  // Returns -1 for a label that is no tag.
  static int64_t label_at(const CrfChains& job, int64_t b, int64_t t) {
    const double label = Types::visit(job.label_dtype, [&](auto type) {
      return double(
          static_cast<const typename decltype(type)::type*>(job.labels)[b * job.steps + t]);
    });
    return math::is_class_index(label, job.tags) ? int64_t(label) : -1;
  }

  S log_sum_exp(const S* a, const S* b) const {
    const S top = max(this->largest_sum(a, b), math::kLowest<S>);
    V sum(0);
    for_steps([&](int64_t j) {
      sum = sum + math::exp_nonpositive(load_step(a + j) + load_step(b + j) - V(top));
    });
    return top + std::log(sum_lanes(sum));
  }

  void multiply(S* out, const S* factors, const void* matrix) const {
    this->fold(out, factors, matrix, 0, [](const Vec<S>& sum, const Vec<S>& a, const Vec<S>& b) {
      return at::vec::fmadd(a, b, sum);
    });
  }

  template <class Body>
  static TPO_INLINE void for_remote_tags(const S* flows, int64_t begin, int64_t end,
                                         const Body& body) {
    for (int64_t j = begin; j < end; j += kStep<S>) {
      for_each_bit(lane_bits(load_step(flows + j) < V(0)), [&](int lane) {
        if (j + lane < end) body(j + lane);
      });
    }
  }

  // Adds the weighted probability of each pair that ends in a remote tag.
  void add_remote_pairs(S* to, const S* alpha, int64_t tag, S arrival, S weight) const {
    const S* const transitions = this->line_of(this->chains.transitions.by_to, tag);
    for_steps([&](int64_t i) {
      const V share = math::share_of(load_step(alpha + i) + load_step(transitions + i), arrival);
      store_step(to + i, fmadd(V(weight), share, load_step(to + i)));
    });
  }

  void fill(std::initializer_list<TagLine<S>*> lines, S value) const {
    for (TagLine<S>* line : lines) std::fill_n(line->data, this->padded, value);
  }
};

template <class S>
class Forward : CrfLines<S> {
  using V = Step<S>;
  using Lines = CrfLines<S>;
  using Lines::typed, Lines::tags, Lines::for_steps, Lines::line_of, Lines::log_sum_exp;

 public:
  explicit Forward(const CrfLossJob& job) : Lines{{job}}, job_(job) {
    this->fill({&potentials_}, -INFINITY);
    this->fill({&sums_, &arrival_}, 0);
  }

  // Returns whether the labels are good.
  bool run(int64_t b) {
    const int64_t length = job_.lengths[b];
    S& loss = static_cast<S*>(job_.losses)[b] = 0;
    std::fill(job_.arrivals<S>(b, length), job_.arrivals<S>(b, job_.steps), S(0));
    if (length == 0) return true;
    double all_paths = 0, label_path = 0;
    int64_t tag = 0;
    for (int64_t t = 0; t < length; ++t) {
      const int64_t before = std::exchange(tag, this->label_at(job_, b, t));
      if (tag < 0) return false;
      this->read_potentials(potentials_.data, b, t);
      label_path += t ? typed(job_.given_transitions)[before * tags + tag] : typed(job_.start)[tag];
      label_path += potentials_.data[tag];
      t ? arrive() : this->fill({&arrival_}, 0);
      all_paths += advance(typed(t ? job_.peaks : job_.start));
      copy_run(job_.arrivals<S>(b, t), arrival_.data, tags);
      copy_run(job_.alphas<S>(b, t), alpha_.data, tags);
    }
    const S closing = *job_.closing<S>(b) = log_sum_exp(alpha_.data, typed(job_.stop));
    loss = math::crf_loss(all_paths + closing, label_path + typed(job_.stop)[tag]);
    return true;
  }

 private:
  void arrive() {
    this->multiply(sums_.data, weights_.data, job_.factors.by_from);
    for_steps([&](int64_t j) {
      const V arrival = math::arrival_of(load_step(sums_.data + j));
      store_step(arrival_.data + j, arrival);
      // A forbidden tag, like the padding, needs no exact arrival.
      const V is_open = load_step(potentials_.data + j) > V(-INFINITY);
      for_each_bit(lane_bits((arrival < V(math::kRemoteArrival<S>)) & is_open), [&](int lane) {
        arrival_.data[j + lane] =
            log_sum_exp(alpha_.data, line_of(job_.transitions.by_to, j + lane));
      });
    });
  }

  // Returns the maximum that it took out of alpha.
  S advance(const S* offsets) {
    V best(math::kLowest<S>);
    for_steps([&](int64_t j) {
      const V alpha =
          load_step(arrival_.data + j) + load_step(offsets + j) + load_step(potentials_.data + j);
      store_step(alpha_.data + j, alpha);
      best = math::higher(best, alpha);
    });
    const S top = max_lane(best);
    for_steps([&](int64_t j) {
      const V alpha = load_step(alpha_.data + j) - V(top);
      store_step(alpha_.data + j, alpha);
      store_step(weights_.data + j, math::exp_nonpositive(alpha));
    });
    return top;
  }

  const CrfLossJob& job_;
  TagLine<S> potentials_, sums_, arrival_, alpha_, weights_;
};

// For each step of the batch: the weighted exp(alpha) before it, and its flow. Both are 0 where
// there is no transition.
template <class S>
struct Pairs {
  S *sources, *flows;
  math::LabelStep<S>* labels;
};

template <class S>
class Backward : CrfLines<S> {
  using V = Step<S>;
  using Lines = CrfLines<S>;
  using Lines::typed, Lines::tags, Lines::padded, Lines::for_steps;

 public:
  Backward(const CrfGradJob& job, const Pairs<S>& pairs) : Lines{{job}}, job_(job), pairs_(pairs) {
    this->fill({&alpha_}, -INFINITY);
    this->fill({&arrival_, &sums_, &line_}, 0);
  }

  void run(int64_t b) {
    const int64_t length = job_.lengths[b];
    const S weight = typed(job_.weights)[b];
    S* const ends = static_cast<S*>(job_.ends) + b * 2 * tags;
    std::fill_n(ends, 2 * tags, S(0));
    this->fill({&line_}, 0);
    for (int64_t t = length; t < job_.steps; ++t) write_gradient(b, t), clear_pair(b, t);
    if (length == 0) return;

    this->read_line(alpha_.data, job_.alphas<S>(b, length - 1));
    for_steps([&](int64_t j) {
      const V last = load_step(alpha_.data + j) + load_step(typed(job_.stop) + j);
      store_step(probability_.data + j, math::share_of(last, *job_.closing<S>(b)));
    });
    const auto tag_at = [&](int64_t t) { return max<int64_t>(this->label_at(job_, b, t), 0); };
    for (int64_t t = length - 1, tag = tag_at(t);; --t) {
      for_steps([&](int64_t j) {
        const V hot = V(1) & (lane_numbers<S>() == V(tag - j));
        store_step(line_.data + j, V(weight) * (load_step(probability_.data + j) - hot));
      });
      write_gradient(b, t);
      if (t == length - 1) copy_run(ends + tags, line_.data, tags);
      if (t == 0) return copy_run(ends, line_.data, tags), clear_pair(b, 0);
      const int64_t after = std::exchange(tag, tag_at(t - 1));
      if (pairs_.labels) pairs_.labels[b * job_.steps + t] = {weight, int16_t(tag), int16_t(after)};
      step_back(b, t, weight);
    }
  }

 private:
  void write_gradient(int64_t b, int64_t t) const {
    const int64_t at = (b * job_.steps + t) * tags;
    if (job_.dtype == Types::of<S>) {
      return copy_run(static_cast<S*>(job_.grad_potentials) + at, line_.data, tags);
    }
    scatter(job_.grad_potentials, job_.dtype, at, line_.data, tags);
  }

  void clear_pair(int64_t b, int64_t t) const {
    if (!pairs_.labels) return;
    const int64_t row = b * job_.steps + t;
    pairs_.labels[row] = {0, -1, -1};
    for (S* lines : {pairs_.sources, pairs_.flows}) std::fill_n(lines + row * padded, padded, S(0));
  }

  void step_back(int64_t b, int64_t t, S weight) {
    const int64_t place = (b * job_.steps + t) * padded;
    S* const flows = pairs_.labels ? pairs_.flows + place : flows_.data;
    this->read_line(arrival_.data, job_.arrivals<S>(b, t));
    this->read_line(alpha_.data, job_.alphas<S>(b, t - 1));
    for_steps([&](int64_t j) {
      const V flow =
          math::flow_of<S>(load_step(probability_.data + j), load_step(arrival_.data + j));
      store_step(flows + j, flow);
      store_step(line_.data + j, math::at_least(flow, V(0)));
    });
    this->multiply(sums_.data, line_.data, job_.factors.by_to);
    for_steps([&](int64_t i) {
      const V source = math::exp_nonpositive(load_step(alpha_.data + i));
      store_step(probability_.data + i, source * load_step(sums_.data + i));
      if (pairs_.labels) store_step(pairs_.sources + place + i, source * V(weight));
    });
    this->for_remote_tags(flows, 0, tags, [&](int64_t tag) {
      this->add_remote_pairs(probability_.data, alpha_.data, tag, arrival_.data[tag], -flows[tag]);
    });
  }

  const CrfGradJob& job_;
  const Pairs<S>& pairs_;
  TagLine<S> alpha_, arrival_, probability_, flows_, sums_, line_;
};

// One part's gradient of the transitions into a few tags.
template <class S>
struct TransitionSums : CrfLines<S> {
  using V = Step<S>;
  using CrfLines<S>::tags, CrfLines<S>::padded, CrfLines<S>::for_steps;
  static constexpr int64_t kTags = Chains::kPadding, kTagsAtOnce = 4, kRowsAtOnce = 128;

  const CrfGradJob& job;
  const Pairs<S>& pairs;
  int64_t part, first_tag;
  int64_t end_tag = min(first_tag + kTags, tags), first_row = part * job.part_steps;
  int64_t end_row = min(first_row + job.part_steps, job.batch* job.steps);

  void run() const {
    for (int64_t row = first_row; row < end_row; row += kRowsAtOnce) {
      for (int64_t tag = first_tag; tag < end_tag; tag += kTagsAtOnce) {
        add_products(tag, row, min(row + kRowsAtOnce, end_row));
      }
    }
    for (int64_t tag = first_tag; tag < end_tag; ++tag) {
      const S* const factors = this->line_of(job.factors.by_to, tag);
      for_steps([&](int64_t i) {
        const V product = load_step(sums(tag) + i);
        store_step(sums(tag) + i, math::times_or_zero(product, load_step(factors + i)));
      });
    }
    add_remote_and_labelled_pairs();
  }

  S* sums(int64_t tag) const {
    return static_cast<S*>(job.partial_sums) + (part * tags + tag) * job.pitch;
  }

  void add_products(int64_t tag, int64_t begin, int64_t end) const {
    for_steps([&](int64_t i) {
      V products[kTagsAtOnce] = {V(0), V(0), V(0), V(0)};
      for (int64_t row = begin; row < end; ++row) {
        const V sources = load_step(pairs.sources + row * padded + i);
#pragma GCC unroll 4
        for (int k = 0; k < kTagsAtOnce; ++k) {
          const Vec<S> flow = clamp_min(Vec<S>(pairs.flows[row * padded + tag + k]), Vec<S>(0));
          products[k] = fmadd(V(flow, flow), sources, products[k]);
        }
      }
      for (int k = 0; k < min(kTagsAtOnce, end_tag - tag); ++k) {
        store_step(sums(tag + k) + i, load_step(sums(tag + k) + i) + products[k]);
      }
    });
  }

  void add_remote_and_labelled_pairs() const {
    TagLine<S> alpha;
    this->fill({&alpha}, -INFINITY);
    for (int64_t row = first_row; row < end_row; ++row) {
      const auto [weight, from, to] = pairs.labels[row];
      if (to >= first_tag && to < end_tag) sums(to)[from] -= weight;
      const S* const flows = pairs.flows + row * padded;
      this->for_remote_tags(flows, first_tag, end_tag, [&](int64_t tag) {
        copy_run(alpha.data, job.alphas<S>(0, row - 1), tags);
        this->add_remote_pairs(sums(tag), alpha.data, tag, job.arrivals<S>(0, row)[tag],
                               -flows[tag] * weight);
      });
    }
  }
};

template <class S>
bool crf_loss(const CrfLossJob& job) {
  std::atomic<bool> bad_label{false};
  parallel(job.batch, TagLines<S>{job}.cost(), [&](int64_t begin, int64_t end) {
    Forward<S> forward(job);
    for (int64_t b = begin; b < end; ++b) {
      if (!forward.run(b)) bad_label = true;
    }
  });
  return bad_label;
}

template <class S>
void crf_grad(const CrfGradJob& job, Context& context) {
  const TagLines<S> lines{job};
  const int64_t rows = job.batch * job.steps;
  Pairs<S> pairs = {};
  if (job.partial_sums) {
    pairs.sources = context.scratch_for<S>(rows * lines.padded);
    pairs.flows = context.scratch_for<S>(rows * lines.padded);
    pairs.labels = context.scratch_for<math::LabelStep<S>>(rows);
  }
  parallel(job.batch, lines.cost(), [&](int64_t begin, int64_t end) {
    Backward<S> backward(job, pairs);
    for (int64_t b = begin; b < end; ++b) backward.run(b);
  });
  if (!job.partial_sums) return;
  constexpr int64_t kTags = TransitionSums<S>::kTags;
  const int64_t groups = ceil_div(job.tags, kTags);
  parallel(job.parts * groups, job.part_steps * lines.padded * 2, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      TransitionSums<S>{{{job}}, job, pairs, task / groups, task % groups * kTags}.run();
    }
  });
}

}  // namespace

template <>
void run(const CrfLossJob& job, Context& context) {
  context.bad_label = job.dtype == DType::F64 ? crf_loss<double>(job) : crf_loss<float>(job);
}

template <>
void run(const CrfGradJob& job, Context& context) {
  job.dtype == DType::F64 ? crf_grad<double>(job, context) : crf_grad<float>(job, context);
}

}  // namespace tpo::CPU_CAPABILITY
