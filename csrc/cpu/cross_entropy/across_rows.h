// The cross entropy loop for short or strided rows: one class at a time, a row in each SIMD lane.
//
// Seen as a matrix of rows by classes, a tile is cut into panels. A panel is copied to a buffer in
// column-major order, so that a column, which is one class of all its rows, is contiguous. There
// are two ways to cut:
//
//   - Short contiguous rows: a panel is some rows with all their classes, and is transposed.
//   - Any other rows, as in (N, C, H, W): a panel is some classes of all rows, gathered by column.
//
// Forward passes over a panel twice, for the maxima and then for the sums.
#pragma once

#include "cpu/common/streaming.h"
#include "cpu/common/transpose.h"
#include "cpu/cross_entropy/prefetcher.h"
#include "cpu/cross_entropy/row_tile.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
class AcrossRows {
  using V = Step<S>;

  // The size of a gathered panel. Backward needs no maximum over it, and so buffers fewer classes.
  static constexpr int64_t kPanelClasses = 32;
  static constexpr int64_t kBufferedGradClasses = 8;
  static constexpr int64_t kGatheredPitch = sizeof(PerRow<S>) / sizeof(S);

  // The rows of a transposed panel are whole steps on every instruction set.
  static constexpr int64_t kWidestStep = 32;
  static constexpr int64_t kMaxTransposedRows = 4 * kWidestStep;

 public:
  static bool transposes(const CrossEntropyRows& job) {
    return job.logit_stride == 1 && job.classes <= kMaxShortRow && job.map.size[0] >= kStep<S>;
  }

  struct Buffers {
    // The column of each row's label: panel.classes if it is outside the panel, and -1 if the row
    // does not count. S holds these exactly, and comparing in S gives a mask for the gradient's own
    // lanes.
    PerRow<S> label_column;
    Buffer<S> row_major;  // a panel before or after its transposition
    alignas(64) S logit_columns[kPanelClasses * kGatheredPitch];
    alignas(64) S label_columns[kPanelClasses * kGatheredPitch];
  };

  AcrossRows(RowTile<S>& tile, Buffers& buffers)
      : tile_(tile),
        job_(tile.job),
        target_(tile.target),
        transposes_(transposes(tile.job)),
        label_column_(buffers.label_column),
        row_major_(buffers.row_major),
        logit_columns_(buffers.logit_columns),
        label_columns_(buffers.label_columns) {}

  // Sums every row of the tile. It also fills tile.label_logit, while the logits are at hand.
  void sum(TileSums<S>& tile_sums) {
    for_each_panel(kPanelClasses, [&](const Panel& panel) {
      read_inputs(panel);
      if (!job_.soft) find_label_columns(panel);
      tile_.with_terms([&]<Terms Kind>() { add_panel<Kind>(tile_sums, panel); });
    });
  }

  void write_gradient(const TileGradFactors<S>& factors) {
    const bool unbuffered = can_skip_buffers();
    for_each_panel(unbuffered ? kPanelClasses : kBufferedGradClasses, [&](const Panel& panel) {
      if (!job_.soft) find_label_columns(panel);
      if (unbuffered) {
        unbuffered_gradient(factors, panel);
      } else {
        buffered_gradient(factors, panel);
      }
    });
  }

 private:
  struct Panel {
    int64_t first_row, rows;
    int64_t first_class, classes;
    int64_t pitch;  // from one column to the next in the buffers
  };

  const Operand& logits() const { return job_.map.in[In::kLogits]; }
  const Operand& labels() const { return job_.map.in[In::kLabel]; }

  // A panel that is not transposed has up to `gathered_classes` classes.
  template <class Body>
  TPO_INLINE void for_each_panel(int64_t gathered_classes, const Body& body) const {
    const int64_t classes = job_.classes;
    const int64_t panel_rows = transposes_ ? transposed_panel_rows() : kTileRows;
    const int64_t panel_classes = transposes_ ? classes : gathered_classes;
    for (int64_t row = 0; row < tile_.rows; row += panel_rows) {
      for (int64_t first = 0; first < classes; first += panel_classes) {
        body(Panel{.first_row = row,
                   .rows = min(panel_rows, tile_.rows - row),
                   .first_class = first,
                   .classes = min(panel_classes, classes - first),
                   .pitch = transposes_ ? panel_rows : kGatheredPitch});
      }
    }
  }

  // They must fit `row_major_`.
  TPO_INLINE int64_t transposed_panel_rows() const {
    return min(kTile / job_.classes / kWidestStep * kWidestStep, kMaxTransposedRows);
  }

  // Calls copy(offset, layout) with the elements of a transposed panel in an operand, row by row.
  template <class Copy>
  void with_row_major_layout(const Panel& panel, const Operand& operand, int64_t class_stride,
                             const Copy& copy) const {
    const int64_t row_stride = operand.stride[0];
    // If each row continues where the one before it ends, the two dimensions merge.
    const bool merges = row_stride == class_stride * panel.classes;
    const int64_t sizes[] = {merges ? panel.classes * panel.rows : panel.classes, panel.rows};
    const int64_t strides[] = {class_stride, row_stride};
    copy(tile_.offset(operand) + panel.first_row * row_stride,
         StridedLayout{merges ? 1 : 2, sizes, strides});
  }

  // Spare lanes are set to 1, which is a harmless logit, probability and label.
  void read_columns(S* columns, const Panel& panel, const Operand& from, int64_t class_stride) {
    const int64_t padded_rows = round_up(panel.rows, kStep<S>);
    const int64_t spare_rows = padded_rows - panel.rows;
    if (transposes_) {
      with_row_major_layout(panel, from, class_stride, [&](int64_t offset, StridedLayout layout) {
        gather(row_major_.data, from.data, from.dtype, offset, layout);
      });
      fill_padded(row_major_.data + panel.rows * panel.classes, S(1), spare_rows * panel.classes);
      rows_to_columns(columns, panel.pitch, row_major_.data, padded_rows, panel.classes);
      return;
    }
    for (int64_t column = 0; column < panel.classes; ++column) {
      S* const to = columns + column * panel.pitch;
      tile_.read(to, from, (panel.first_class + column) * class_stride);
      fill_padded(to + panel.rows, S(1), spare_rows);
    }
  }

  void read_inputs(const Panel& panel) {
    read_columns(logit_columns_, panel, logits(), job_.logit_stride);
    if (job_.soft) read_columns(label_columns_, panel, labels(), job_.label_stride);
  }

  void write_columns(const S* columns, const Panel& panel) {
    const Operand& out = job_.map.out[0];
    if (transposes_) {
      columns_to_rows(row_major_.data, columns, panel.pitch, panel.rows, panel.classes);
      with_row_major_layout(panel, out, job_.out_stride, [&](int64_t offset, StridedLayout layout) {
        scatter(out.data, out.dtype, offset, row_major_.data, layout);
      });
      return;
    }
    for (int64_t column = 0; column < panel.classes; ++column) {
      tile_.write(out, columns + column * panel.pitch,
                  (panel.first_class + column) * job_.out_stride);
    }
  }

  // Forward.

  // Starts at the rows after this panel's. They are the next transposed panel, or the same classes
  // of the next tile.
  TPO_INLINE Prefetcher<S> rows_after(const Panel& panel, const Operand& operand,
                                      int64_t class_stride) const {
    const int64_t row_offset = (panel.first_row + panel.rows) * operand.stride[0];
    return {operand, tile_.offset(operand) + row_offset + panel.first_class * class_stride};
  }

  // The maximum of a step of rows, over this panel and those before it. The same pass picks out
  // each label's logit, which for a soft label is never read.
  TPO_INLINE V scan_columns(const TileSums<S>& tile_sums, const Panel& panel, int64_t r) const {
    V row_max = panel.first_class == 0 ? V(math::kInitialMax<S>)
                                       : load_step(&tile_sums.max[panel.first_row + r]);
    S* const picked = &tile_.label_logit[panel.first_row + r];
    V label_logit = load_step(picked);
    V columns_to_label = job_.soft ? V(-1) : load_step(&label_column_[r]);
    for (int64_t column = 0; column < panel.classes; ++column) {
      const V x = load_step(logit_columns_ + column * panel.pitch + r);
      row_max = clamp_min(row_max, x);
      label_logit = math::where(columns_to_label == V(0), x, label_logit);
      columns_to_label = columns_to_label - V(1);
    }
    store_step(picked, label_logit);
    return row_max;
  }

  template <Terms Kind>
  __attribute__((flatten)) void add_panel(TileSums<S>& tile_sums, const Panel panel) {
    constexpr bool kUniform = Kind == Terms::kUniform;
    const math::SoftTarget<S> target = target_;
    const bool soft = job_.soft;

    // Each step of arithmetic prefetches one step of the rows that follow. Unlike the arithmetic,
    // the prefetches go in the order of memory, so they have a position of their own.
    const auto next_logits = rows_after(panel, logits(), job_.logit_stride);
    const auto next_labels = rows_after(panel, labels(), job_.label_stride);
    const int64_t logit_pitch = transposes_ ? panel.rows : job_.logit_stride;
    const int64_t label_pitch = transposes_ ? panel.rows : job_.label_stride;
    int64_t prefetch_column = 0;
    int64_t prefetch_row = 0;

    for (int64_t r = 0; r < panel.rows; r += kStep<S>) {
      math::RowSums<V> sums{.max = scan_columns(tile_sums, panel, r)};
      if constexpr (Kind == Terms::kProbabilities) sums.max = V(0);
      for (int64_t column = 0; column < panel.classes; ++column) {
        const int64_t c = panel.first_class + column;
        const int64_t offset = column * panel.pitch + r;
        next_logits.fetch_step(prefetch_column * logit_pitch + prefetch_row);
        V q(kUniform ? target.smoothing : target.smoothing_of(c));
        if (!kUniform && soft) {
          next_labels.fetch_step(prefetch_column * label_pitch + prefetch_row);
          q = fmadd(V(target.confidence), load_step(label_columns_ + offset), q);
        }
        prefetch_row += kStep<S>;
        if (prefetch_row >= panel.rows) {
          prefetch_row = 0;
          ++prefetch_column;
        }
        add_term<Kind>(sums, load_step(logit_columns_ + offset), q);
        if (!kUniform && target.weight) {
          sums.weight = sums.weight + math::times_or_zero(q, V(target.weight[c]));
        }
      }
      accumulate<Kind>(tile_sums, sums, panel, panel.first_row + r);
    }
  }

  // Merges a panel's sums for a step of rows with those of the panels before it.
  template <Terms Kind>
  TPO_INLINE void accumulate(TileSums<S>& tile_sums, math::RowSums<V> sums, const Panel& panel,
                             int64_t row) const {
    if (Kind == Terms::kUniform) {
      sums.mass = V(target_.smoothing * panel.classes);
      if (target_.smoothing == 0) sums.gaps = V(0);
    }
    if (panel.first_class > 0) {
      auto earlier = tile_sums.load(row);
      if (Kind != Terms::kProbabilities) earlier.raise_max(sums.max);
      sums.add_sums(earlier);
    }
    if (Kind == Terms::kProbabilities) sums.exps = V(1);
    tile_sums.store(row, sums);
  }

  // Backward.

  // The operands of one column's gradient, in the buffers or in the tensors themselves.
  template <class T>
  struct Column {
    const T* x;
    const T* label;  // read only for soft labels
    T* grad;
    int64_t rows;  // at least a step
    // From this column to the next, which is prefetched. They stay 0 for the buffers, which are
    // already in cache.
    int64_t x_stride = 0, label_stride = 0, grad_stride = 0;
    bool may_stream = false;
  };

  // Whether the columns are contiguous in the tensors, and all in one dtype.
  bool can_skip_buffers() const {
    const Operand& out = job_.map.out[0];
    if (transposes_ || !job_.softmax || tile_.rows < kStep<S>) return false;
    if (!tile_.is_contiguous(logits()) || !tile_.is_contiguous(out)) return false;
    return !job_.soft || (tile_.is_contiguous(labels()) && labels().dtype == out.dtype);
  }

  void find_label_columns(const Panel panel) {
    const int64_t* __restrict label_class = &tile_.label_class[panel.first_row];
    S* __restrict label_column = label_column_.data;
    const int64_t padded_rows = round_up(panel.rows, kStep<S>);
    for (int64_t r = 0; r < padded_rows; ++r) {
      // As an unsigned number, a class before the panel is also past its end.
      const int32_t column =
          min(uint64_t(label_class[r] - panel.first_class), uint64_t(panel.classes));
      const int32_t sign = label_class[r] >> 63;  // a choice would become a branch
      label_column[r] = S(column | sign);
    }
  }

  // The gradient overwrites the logits in their buffer. This function and the next are not inlined,
  // because in one body their loops spill more registers.
  __attribute__((noinline, flatten)) void buffered_gradient(const TileGradFactors<S>& factors,
                                                            const Panel& panel) {
    read_inputs(panel);
    for (int64_t column = 0; column < panel.classes; ++column) {
      S* const x = logit_columns_ + column * panel.pitch;
      const Column<S> operands{.x = x,
                               .label = label_columns_ + column * panel.pitch,
                               .grad = x,
                               .rows = round_up(panel.rows, kStep<S>)};
      if (job_.softmax) {
        column_gradient</*Softmax=*/true>(operands, factors, panel, column);
      } else {
        column_gradient</*Softmax=*/false>(operands, factors, panel, column);
      }
    }
    write_columns(logit_columns_, panel);
  }

  __attribute__((noinline, flatten)) void unbuffered_gradient(const TileGradFactors<S>& factors,
                                                              const Panel& panel) {
    const Operand& out = job_.map.out[0];
    const int64_t x_offset = tile_.offset(logits());
    const int64_t label_offset = tile_.offset(labels());
    const int64_t out_offset = tile_.offset(out);
    Types::visit_floating(out.dtype, [&](auto type) {
      using T = typename decltype(type)::type;
      if constexpr (std::is_same_v<Acc<T>, S>) {
        for (int64_t column = 0; column < panel.classes; ++column) {
          const int64_t c = panel.first_class + column;
          const T* label = static_cast<const T*>(labels().data);
          const Column<T> operands{
              .x = static_cast<const T*>(logits().data) + x_offset + c * job_.logit_stride,
              .label = job_.soft ? label + label_offset + c * job_.label_stride : nullptr,
              .grad = static_cast<T*>(out.data) + out_offset + c * job_.out_stride,
              .rows = panel.rows,
              .x_stride = job_.logit_stride,
              .label_stride = job_.label_stride,
              .grad_stride = job_.out_stride,
              .may_stream = is_worth_streaming(job_.map.numel * job_.classes * sizeof(T))};
          column_gradient</*Softmax=*/true>(operands, factors, panel, column);
        }
      }
    });
  }

  template <bool Softmax, class T>
  TPO_INLINE void column_gradient(const Column<T> operands, const TileGradFactors<S>& factors,
                                  const Panel& panel, int64_t column) {
    const V smoothing(target_.smoothing_of(panel.first_class + column));
    const V confidence(target_.confidence);
    const V this_column = V(S(column));
    const S* row_max = &factors.max[panel.first_row];
    const S* softmax_factor = &factors.softmax_factor[panel.first_row];
    const S* weight = &factors.weight[panel.first_row];
    const auto gradient = [&](int64_t r, V x, V q) TPO_LAMBDA {
      if constexpr (Softmax) {
        return math::logit_grad(x, q, load_step(row_max + r), load_step(softmax_factor + r),
                                load_step(weight + r));
      } else {
        return math::probability_grad(x, q, load_step(weight + r));
      }
    };
    const bool soft = job_.soft;
    constexpr int64_t kStepBytes = kStep<T> * sizeof(T);
    const bool streams = operands.may_stream && operands.rows % kStep<T> == 0 &&
                         is_aligned_to(kCacheLine, operands.grad);
    const auto write = [&](int64_t r, const V& values) TPO_LAMBDA {
      if (streams) return stream_step(operands.grad + r, values);
      prefetch(operands.grad, (operands.grad_stride + r) * sizeof(T), kStepBytes);
      store_step(operands.grad + r, values);
    };
    for_each_whole_step<T>(operands.rows, [&](int64_t r, Whole) TPO_LAMBDA {
      prefetch(operands.x, (operands.x_stride + r) * sizeof(T), kStepBytes);
      const V x = load_step(operands.x + r);
      if (soft) {
        prefetch(operands.label, (operands.label_stride + r) * sizeof(T), kStepBytes);
        const V q = fmadd(confidence, load_step(operands.label + r), smoothing);
        write(r, gradient(r, x, q));
      } else {
        const V label_column = load_step(&label_column_[r]);
        const V q = smoothing + (confidence & (label_column == this_column));
        write(r, gradient(r, x, q) & (label_column >= V(0)));
      }
    });
  }

  RowTile<S>& tile_;
  const CrossEntropyRows& job_;
  const math::SoftTarget<S>& target_;
  const bool transposes_;
  PerRow<S>& label_column_;
  Buffer<S>& row_major_;
  S* const logit_columns_;
  S* const label_columns_;
};

}  // namespace tpo::CPU_CAPABILITY
