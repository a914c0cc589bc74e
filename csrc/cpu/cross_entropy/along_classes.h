// Cross entropy with vectors along the classes of a row, which has at least a step of them. A
// block of classes stays in cache between its two passes, so the logits come from memory once.
#pragma once

#include "cpu/cross_entropy/row_tile.h"

namespace tpo::CPU_CAPABILITY {

struct ClassRange {
  int64_t begin, end;
};

template <class S>
class AlongClasses {
  using V = Step<S>;

 public:
  // For the rows that the tile has open.
  explicit AlongClasses(RowTile<S>& tile) : tile_(tile), job_(tile.job), target_(tile.target) {
    tile.locate(logits_at_, logits());
    if (job_.soft) tile.locate(labels_at_, labels());
  }

  math::RowSums<double> sum(int64_t row, ClassRange range) {
    math::RowSums<double> total{math::kNoMaximum<S>};
    if (tile_.classes_of[row] < 0) return {0, 1};
    tile_.with_terms([&]<Terms Kind>() {
      for_each_block(range, [&](int64_t first, int64_t n) {
        add_block<Kind>(total, row, first, n, first == range.begin);
      });
    });
    return total;
  }

  // Writes the gradient from max, softmax_factor and weight.
  void differentiate(ClassRange range) {
    const Operand& out = job_.map.out[0];
    const bool in_place = out.dtype == Types::of<S> && job_.out_stride == 1;
    int64_t out_at[kTileRows];
    tile_.locate(out_at, out);
    for (int64_t row = 0; row < tile_.rows; ++row) {
      for_each_block(range, [&](int64_t first, int64_t n) {
        const int64_t at = out_at[row] + first * job_.out_stride;
        S* to = in_place ? static_cast<S*>(out.data) + at : out_buffer_.data;
        if (tile_.classes_of[row] < 0) {
          std::fill_n(to, n, S(0));
        } else {
          job_.softmax ? differentiate_block<true>(to, row, first, n)
                       : differentiate_block<false>(to, row, first, n);
        }
        if (!in_place) scatter(out.data, out.dtype, at, to, StridedLayout{1, &n, &job_.out_stride});
      });
    }
  }

 private:
  const Operand& logits() const { return job_.map.in[In::kLogits]; }
  const Operand& labels() const { return job_.map.in[In::kLabel]; }

  // No block is shorter than a step.
  template <class Body>
  static TPO_INLINE void for_each_block(ClassRange range, const Body& body) {
    for (int64_t first = range.begin, n; first < range.end; first += n) {
      const int64_t left = range.end - first;
      n = left <= kTile ? left : left < kTile + kStep<S> ? kTile / 2 : kTile;
      body(first, n);
    }
  }

  // In place if they are dense and of type S.
  static TPO_INLINE const S* classes_in(const Operand& from, int64_t at, int64_t stride, int64_t n,
                                        Buffer<S>& buffer) {
    if (from.dtype == Types::of<S> && stride == 1) return static_cast<const S*>(from.data) + at;
    gather(buffer.data, from.data, from.dtype, at, StridedLayout{1, &n, &stride});
    return buffer.data;
  }

  struct Block {
    const S *x, *label, *prior;
    V keep, smoothing;
    Prefetcher<S> next_logits, next_labels;

    // Without a class index's share.
    TPO_INLINE V q(int64_t i) const {
      const V under = prior ? smoothing * load_step(prior + i) : smoothing;
      if (!label) return under;
      next_labels(i);
      return fmadd(keep, load_step(label + i), under);
    }
  };

  TPO_INLINE Block block(int64_t row, int64_t first, int64_t n) {
    const int64_t at = logits_at_[row] + first * job_.logit_stride;
    const int64_t label_at = job_.soft ? labels_at_[row] + first * job_.label_stride : 0;
    return {
        classes_in(logits(), at, job_.logit_stride, n, logit_buffer_),
        job_.soft ? classes_in(labels(), label_at, job_.label_stride, n, label_buffer_) : nullptr,
        target_.prior ? target_.prior + first : nullptr,
        V(target_.keep),
        V(target_.smoothing),
        {logits(), at + n},
        {labels(), label_at + n}};
  }

  // NaN may be dropped here: it reaches the sums through the exponentials.
  static TPO_INLINE S block_max(const S* x, int64_t n) {
    V a(math::kNoMaximum<S>), b = a;
    for (int64_t i = 0, last = n - kStep<S>; i < n; i += 2 * kStep<S>) {
      a = clamp_min(a, load_step(x + min(i, last)));
      b = clamp_min(b, load_step(x + min(i + kStep<S>, last)));
    }
    return max_lane(clamp_min(a, b));
  }

  template <Terms Kind>
  __attribute__((flatten)) void add_block(math::RowSums<double>& total, int64_t row, int64_t first,
                                          int64_t n, bool starts) {
    constexpr bool uniform = Kind == Terms::Uniform;
    const Block in = block(row, first, n);
    const S top = Kind == Terms::Probabilities ? 0 : block_max(in.x, n);
    if (starts) total.max = top;
    if (top > total.max) total.raise_max(top);

    const S* weights = !uniform && target_.weight ? target_.weight + first : nullptr;
    math::RowSums<V> sums{V(S(total.max))};
    const auto add_weights = [&](int64_t i, const V& q) TPO_LAMBDA {
      if (weights) sums.weight = sums.weight + math::times_or_zero(q, load_step(weights + i));
    };
    int64_t i = 0;
    for (; i + kStep<S> <= n; i += kStep<S>) {
      in.next_logits(i);
      const V q = uniform ? in.smoothing : in.q(i);
      add_term<Kind>(sums, load_step(in.x + i), q);
      add_weights(i, q);
    }
    if (i < n) {
      // The tail is a whole step, whose first lanes have been counted.
      const int64_t last = n - kStep<S>;
      const V x = clear_first_lanes(load_step(in.x + last), i - last, S(-INFINITY));
      const V q = clear_first_lanes(in.q(last), i - last);
      add_term<uniform ? Terms::General : Kind>(sums, x, q);
      add_weights(last, q);
    }
    total.exps = Kind == Terms::Probabilities ? 1 : total.exps + sum_lanes(sums.exps);
    if (!uniform || target_.smoothing != 0) total.gaps += sum_lanes(sums.gaps);
    total.mass += uniform ? double(target_.smoothing) * n : sum_lanes(sums.mass);
    if (weights) total.weight += sum_lanes(sums.weight);
  }

  template <bool Softmax>
  __attribute__((flatten)) void differentiate_block(S* to, int64_t row, int64_t first, int64_t n) {
    const Block in = block(row, first, n);
    const V top(tile_.max[row]), factor(tile_.softmax_factor[row]), weight(tile_.weight[row]);
    for_each_whole_step<S>(n, [&](int64_t i, Whole) TPO_LAMBDA {
      in.next_logits(i);
      const V x = load_step(in.x + i), q = in.q(i);
      store_step(to + i, Softmax ? math::logit_grad(x, q, top, factor, weight)
                                 : math::probability_grad(x, q, weight));
    });
    const int64_t own = tile_.classes_of[row] - first;
    if (job_.soft || own < 0 || own >= n) return;
    const S q = target_.under(first + own) + target_.keep;
    to[own] = Softmax ? to[own] - tile_.weight[row] * target_.keep
                      : math::probability_grad(in.x[own], q, tile_.weight[row]);
  }

  RowTile<S>& tile_;
  const CrossEntropyRows& job_;
  const math::SoftTarget<S>& target_;
  int64_t logits_at_[kTileRows], labels_at_[kTileRows];
  Buffer<S> logit_buffer_, label_buffer_, out_buffer_;
};

}  // namespace tpo::CPU_CAPABILITY
