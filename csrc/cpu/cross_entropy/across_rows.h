// Cross entropy with vectors across rows, from a panel that holds one line for each class.
#pragma once

#include "cpu/common/transpose.h"
#include "cpu/cross_entropy/row_tile.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
class AcrossRows {
  using V = Step<S>;
  static constexpr int64_t kLines = 32, kPitch = sizeof(PerRow<S>) / sizeof(S);

 public:
  // Whether a panel is some rows with all their classes, turned; or else some classes of all rows.
  static bool turns(const CrossEntropyRows& job) {
    return job.logit_stride == 1 && job.classes <= kMaxShortRow && job.map.size[0] >= kStep<S>;
  }

  explicit AcrossRows(RowTile<S>& tile)
      : tile_(tile), job_(tile.job), target_(tile.target), turns_(turns(tile.job)) {}

  void sum() {
    for_each_panel(kLines, [&](const Panel& panel) {
      read(panel);
      tile_.with_terms([&]<Terms Kind>() { add_panel<Kind>(panel); });
      if (!job_.soft) pick(panel);
    });
  }

  // Writes the gradient from max, softmax_factor and weight.
  void differentiate() {
    const Operand& out = job_.map.out[0];
    const bool in_place =
        !turns_ && job_.softmax && tile_.rows >= kStep<S> && tile_.is_one_run(logits()) &&
        tile_.is_one_run(out) &&
        (!job_.soft || (tile_.is_one_run(labels()) && labels().dtype == out.dtype));
    for_each_panel(in_place ? kLines : 8, [&](const Panel& panel) {
      number_own_lines(panel);
      if (in_place) return differentiate_in_place(panel);
      read(panel);
      for (int64_t line = 0; line < panel.lines; ++line) {
        S* x = logit_lines_ + line * panel.pitch;
        const Line<S> in{x, label_lines_ + line * panel.pitch, x, round_up(panel.rows, kStep<S>)};
        job_.softmax ? differentiate_line<true>(in, panel, line)
                     : differentiate_line<false>(in, panel, line);
      }
      write(panel);
    });
  }

 private:
  struct Panel {
    int64_t first_row, rows, first_class, lines, pitch;
  };

  const Operand& logits() const { return job_.map.in[In::kLogits]; }
  const Operand& labels() const { return job_.map.in[In::kLabel]; }

  template <class Body>
  TPO_INLINE void for_each_panel(int64_t lines, const Body& body) const {
    const int64_t classes = job_.classes;
    const int64_t rows = turns_ ? min(kTile / classes / 32 * 32, int64_t{128}) : kTileRows;
    if (turns_) lines = classes;
    for (int64_t row = 0; row < tile_.rows; row += rows) {
      for (int64_t first = 0; first < classes; first += lines) {
        body(Panel{row, min(rows, tile_.rows - row), first, min(lines, classes - first),
                   turns_ ? rows : kPitch});
      }
    }
  }

  // Calls move(offset, layout) with a turned panel's place in an operand.
  template <class Move>
  void place(const Panel& panel, const Operand& operand, int64_t stride, const Move& move) const {
    const bool one_run = operand.stride[0] == stride * panel.lines;
    const int64_t sizes[] = {one_run ? panel.lines * panel.rows : panel.lines, panel.rows};
    const int64_t strides[] = {stride, operand.stride[0]};
    move(tile_.offset(operand) + panel.first_row * operand.stride[0],
         StridedLayout{one_run ? 1 : 2, sizes, strides});
  }

  // Spare lanes hold 1, which is an ordinary logit, probability and label.
  void read(S* lines, const Panel& panel, const Operand& from, int64_t stride) {
    const int64_t padded = round_up(panel.rows, kStep<S>);
    if (turns_) {
      place(panel, from, stride, [&](int64_t at, StridedLayout layout) {
        gather(dense_.data, from.data, from.dtype, at, layout);
      });
      fill_padded(dense_.data + panel.rows * panel.lines, S(1),
                  (padded - panel.rows) * panel.lines);
      return rows_to_lines(lines, panel.pitch, dense_.data, padded, panel.lines);
    }
    for (int64_t line = 0; line < panel.lines; ++line, lines += panel.pitch) {
      tile_.read(lines, from, (panel.first_class + line) * stride);
      fill_padded(lines + panel.rows, S(1), padded - panel.rows);
    }
  }

  void read(const Panel& panel) {
    read(logit_lines_, panel, logits(), job_.logit_stride);
    if (job_.soft) read(label_lines_, panel, labels(), job_.label_stride);
  }

  void write(const Panel& panel) {
    const Operand& out = job_.map.out[0];
    if (turns_) {
      lines_to_rows(dense_.data, logit_lines_, panel.pitch, panel.rows, panel.lines);
      return place(panel, out, job_.out_stride, [&](int64_t at, StridedLayout layout) {
        scatter(out.data, out.dtype, at, dense_.data, layout);
      });
    }
    for (int64_t line = 0; line < panel.lines; ++line) {
      tile_.write(out, logit_lines_ + line * panel.pitch,
                  (panel.first_class + line) * job_.out_stride);
    }
  }

  void pick(const Panel panel) {
    for (int64_t r = 0; r < panel.rows; ++r) {
      const uint64_t own = tile_.classes_of[panel.first_row + r] - panel.first_class;
      S* const picked = &tile_.picked[panel.first_row + r];
      // As a choice of address, which takes no branch.
      *picked = *(own < uint64_t(panel.lines) ? logit_lines_ + own * panel.pitch + r : picked);
    }
  }

  template <Terms Kind>
  __attribute__((flatten)) void add_panel(const Panel panel) {
    constexpr bool uniform = Kind == Terms::Uniform;
    const math::SoftTarget<S> target = target_;
    const bool soft = job_.soft;
    // What lies after a panel is the next one, or the next tile's part of each line.
    const auto after = [&](const Operand& from, int64_t stride) {
      const int64_t rows = (panel.first_row + panel.rows) * from.stride[0];
      return Prefetcher<S>(from, tile_.offset(from) + rows + panel.first_class * stride);
    };
    const auto next_logits = after(logits(), job_.logit_stride);
    const auto next_labels = after(labels(), job_.label_stride);
    const int64_t logit_pitch = turns_ ? panel.rows : job_.logit_stride;
    const int64_t label_pitch = turns_ ? panel.rows : job_.label_stride;
    int64_t ahead_line = 0, ahead_row = 0;  // in the order of memory

    for (int64_t r = 0; r < panel.rows; r += kStep<S>) {
      const int64_t row = panel.first_row + r;
      V top(0);
      if constexpr (Kind != Terms::Probabilities) {
        top = panel.first_class == 0 ? V(math::kNoMaximum<S>) : load_step(&tile_.max[row]);
        for (int64_t line = 0; line < panel.lines; ++line) {
          top = clamp_min(top, load_step(logit_lines_ + line * panel.pitch + r));
        }
      }
      math::RowSums<V> sums{top};
      for (int64_t line = 0; line < panel.lines; ++line) {
        const int64_t c = panel.first_class + line, at = line * panel.pitch + r;
        next_logits(ahead_line * logit_pitch + ahead_row);
        V q(uniform ? target.smoothing : target.under(c));
        if (!uniform && soft) {
          next_labels(ahead_line * label_pitch + ahead_row);
          q = fmadd(V(target.keep), load_step(label_lines_ + at), q);
        }
        if ((ahead_row += kStep<S>) >= panel.rows) ahead_row = 0, ++ahead_line;
        add_term<Kind>(sums, load_step(logit_lines_ + at), q);
        if (!uniform && target.weight) {
          sums.weight = sums.weight + math::times_or_zero(q, V(target.weight[c]));
        }
      }
      keep_sums<Kind>(sums, panel, row);
    }
  }

  template <Terms Kind>
  TPO_INLINE void keep_sums(math::RowSums<V> sums, const Panel& panel, int64_t row) {
    if (Kind == Terms::Uniform) {
      sums.mass = V(target_.smoothing * panel.lines);
      if (target_.smoothing == 0) sums.gaps = V(0);
    }
    if (panel.first_class > 0) {
      auto before = tile_.sums_at(row);
      if (Kind != Terms::Probabilities) before.raise_max(sums.max);
      sums.add_sums(before);
    }
    if (Kind == Terms::Probabilities) sums.exps = V(1);
    tile_.set_sums(row, sums);
  }

  // The line of each row's class, or -1 if the row does not count. S holds these exactly.
  void number_own_lines(const Panel panel) {
    const int64_t* __restrict classes = &tile_.classes_of[panel.first_row];
    for (int64_t r = 0; !job_.soft && r < round_up(panel.rows, kStep<S>); ++r) {
      const int32_t line = min(uint64_t(classes[r] - panel.first_class), uint64_t(panel.lines));
      own_line_[r] = S(classes[r] < 0 ? -1 : line);
    }
  }

  template <class T>
  struct Line {
    const T *x, *label;
    T* grad;
    int64_t n;
    int64_t logits_ahead = 0, labels_ahead = 0, grad_ahead = 0;  // where the next line lies
  };

  void differentiate_in_place(const Panel& panel) {
    const Operand& out = job_.map.out[0];
    const int64_t x_at = tile_.offset(logits()), label_at = tile_.offset(labels());
    const int64_t out_at = tile_.offset(out);
    Types::visit_floating(out.dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      if constexpr (std::is_same_v<Acc<T>, S>) {
        for (int64_t line = 0; line < panel.lines; ++line) {
          const int64_t c = panel.first_class + line;
          const T* label = static_cast<const T*>(labels().data);
          const Line<T> in{static_cast<const T*>(logits().data) + x_at + c * job_.logit_stride,
                           job_.soft ? label + label_at + c * job_.label_stride : nullptr,
                           static_cast<T*>(out.data) + out_at + c * job_.out_stride,
                           panel.rows,
                           job_.logit_stride,
                           job_.label_stride,
                           job_.out_stride};
          differentiate_line<true>(in, panel, line);
        }
      }
    });
  }

  template <bool Softmax, class T>
  __attribute__((flatten)) void differentiate_line(const Line<T> in, const Panel& panel,
                                                   int64_t line) {
    const V under(target_.under(panel.first_class + line)), keep(target_.keep), here = V(S(line));
    const S* max = &tile_.max[panel.first_row];
    const S* factor = &tile_.softmax_factor[panel.first_row];
    const S* weight = &tile_.weight[panel.first_row];
    const auto grad = [&](int64_t r, V x, V q) TPO_LAMBDA {
      return Softmax ? math::logit_grad(x, q, load_step(max + r), load_step(factor + r),
                                        load_step(weight + r))
                     : math::probability_grad(x, q, load_step(weight + r));
    };
    const bool soft = job_.soft;
    for_each_whole_step<T>(in.n, [&](int64_t r, Whole) TPO_LAMBDA {
      prefetch(in.x, (in.logits_ahead + r) * sizeof(T), kCacheLine);
      prefetch(in.grad, (in.grad_ahead + r) * sizeof(T), kCacheLine);
      const V x = load_step(in.x + r);
      if (soft) {
        prefetch(in.label, (in.labels_ahead + r) * sizeof(T), kCacheLine);
        store_step(in.grad + r, grad(r, x, fmadd(keep, load_step(in.label + r), under)));
      } else {
        const V own = load_step(&own_line_[r]);
        store_step(in.grad + r, grad(r, x, under + (keep & (own == here))) & (own >= V(0)));
      }
    });
  }

  RowTile<S>& tile_;
  const CrossEntropyRows& job_;
  const math::SoftTarget<S>& target_;
  const bool turns_;
  PerRow<S> own_line_;
  Buffer<S> dense_;
  alignas(64) S logit_lines_[kLines * kPitch], label_lines_[kLines * kPitch];
};

}  // namespace tpo::CPU_CAPABILITY
