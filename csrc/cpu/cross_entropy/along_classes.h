// The cross entropy loop for long rows: one row at a time, with a class in each SIMD lane.
//
// A row is cut into blocks of classes. Forward passes over a block twice, for its maximum and then
// for its sums. The block stays in cache in between, so the logits come from memory once. The sums
// of a block are in S, and those of a row in double. A row must have at least a step of classes.
#pragma once

#include "cpu/common/streaming.h"
#include "cpu/cross_entropy/prefetcher.h"
#include "cpu/cross_entropy/row_reader.h"

namespace tpo::CPU_CAPABILITY {

struct ClassRange {
  int64_t begin, end;
};

template <class S>
class AlongClasses {
  using V = Step<S>;

 public:
  struct Buffers {
    Buffer<S> logits, labels, out;
  };

  // It is valid until the tile moves on.
  AlongClasses(const RowTile<S>& tile, Buffers& buffers)
      : tile_(tile),
        job_(tile.job),
        target_(tile.target),
        buffers_(buffers),
        logit_reader_(tile, logits(), job_.logit_stride, buffers.logits),
        label_reader_(tile, labels(), job_.label_stride, buffers.labels) {}

  math::RowSums<double> sum(int64_t row, ClassRange range) {
    if (tile_.label_class[row] < 0) return math::RowSums<double>::of_ignored_row();
    math::RowSums<double> total{.max = math::kInitialMax<S>};
    tile_.with_terms([&]<Terms Kind>() {
      for_each_block(range, [&](int64_t first, int64_t count) {
        add_block<Kind>(total, row, first, count, /*is_first_block=*/first == range.begin);
      });
    });
    return total;
  }

  // Writes the gradient of these classes, for every row of the tile.
  void write_gradient(const TileGradFactors<S>& factors, ClassRange range) {
    const Operand& out = job_.map.out[0];
    const bool is_dense = out.dtype == Types::of<S> && job_.out_stride == 1;
    const bool streams = is_dense && job_.classes >= kTile / 4 &&
                         is_worth_streaming(job_.map.numel * job_.classes * sizeof(S));
    const bool unbuffered = is_dense && !streams;
    int64_t out_offsets[kTileRows];
    tile_.row_offsets(out_offsets, out);
    const int64_t rows_at_once = rows_per_buffer(tile_, out, job_.out_stride);
    for (int64_t row = 0; row < tile_.rows; row += rows_at_once) {
      const int64_t rows = min(rows_at_once, tile_.rows - row);
      for_each_block(range, [&](int64_t first, int64_t count) {
        const int64_t offset = out_offsets[row] + first * job_.out_stride;
        S* grad = unbuffered ? static_cast<S*>(out.data) + offset : buffers_.out.data;
        for (int64_t r = 0; r < rows; ++r) {
          row_gradient(grad + r * count, factors, row + r, first, count);
        }
        const int64_t elements = rows * count;
        if (streams) {
          stream_run(static_cast<S*>(out.data) + offset, grad, elements);
        } else if (!unbuffered) {
          scatter(out.data, out.dtype, offset, grad, StridedLayout{1, &elements, &job_.out_stride});
        }
      });
    }
  }

 private:
  const Operand& logits() const { return job_.map.in[In::kLogits]; }
  const Operand& labels() const { return job_.map.in[In::kLabel]; }

  // Calls body(first class, count) for each block.
  template <class Body>
  static TPO_INLINE void for_each_block(ClassRange range, const Body& body) {
    for (int64_t first = range.begin; first < range.end;) {
      const int64_t count = next_block_size(range.end - first);
      body(first, count);
      first += count;
      if (first < range.end) allow_interruption(count);
    }
  }

  static TPO_INLINE int64_t next_block_size(int64_t remaining) {
    if (remaining <= kTile) return remaining;
    // The last block must not be left shorter than a step.
    return remaining < kTile + kStep<S> ? kTile / 2 : kTile;
  }

  // The inputs of one block of one row.
  struct Block {
    const S* x;
    const S* label;  // null for a class index
    const S* prior;  // or null
    V confidence, smoothing;
    Prefetcher<S> next_logits, next_labels;  // of the block that follows

    // A step of q. For a class index, it lacks the confidence on the label's class.
    TPO_INLINE V q(int64_t i) const {
      const V from_smoothing = prior ? smoothing * load_step(prior + i) : smoothing;
      if (!label) return from_smoothing;
      next_labels.fetch_step(i);
      return fmadd(confidence, load_step(label + i), from_smoothing);
    }
  };

  TPO_INLINE Block read_block(int64_t row, int64_t first, int64_t count) {
    return {.x = logit_reader_.read(row, first, count),
            .label = job_.soft ? label_reader_.read(row, first, count) : nullptr,
            .prior = target_.prior ? target_.prior + first : nullptr,
            .confidence = V(target_.confidence),
            .smoothing = V(target_.smoothing),
            .next_logits = logit_reader_.ahead_of(row, first, count),
            .next_labels = label_reader_.ahead_of(row, first, count)};
  }

  // A NaN may be dropped here, because it reaches the sums through the exponentials.
  static TPO_INLINE S max_logit(const S* x, int64_t count) {
    // Two running maxima make two independent chains. The last steps overlap.
    V even_steps(math::kInitialMax<S>);
    V odd_steps = even_steps;
    const int64_t last = count - kStep<S>;
    for (int64_t i = 0; i < count; i += 2 * kStep<S>) {
      even_steps = clamp_min(even_steps, load_step(x + min(i, last)));
      odd_steps = clamp_min(odd_steps, load_step(x + min(i + kStep<S>, last)));
    }
    return max_lane(clamp_min(even_steps, odd_steps));
  }

  template <Terms Kind>
  __attribute__((flatten)) void add_block(math::RowSums<double>& total, int64_t row, int64_t first,
                                          int64_t count, bool is_first_block) {
    constexpr bool kUniform = Kind == Terms::kUniform;
    constexpr bool kProbabilities = Kind == Terms::kProbabilities;
    const Block block = read_block(row, first, count);
    const S block_max = kProbabilities ? 0 : max_logit(block.x, count);
    if (is_first_block) total.max = block_max;
    if (block_max > total.max) total.raise_max(block_max);

    const S* weights = !kUniform && target_.weight ? target_.weight + first : nullptr;
    math::RowSums<V> sums{.max = V(S(total.max))};
    const auto add_weights = [&](int64_t i, const V& q) TPO_LAMBDA {
      if (weights) sums.weight = sums.weight + math::times_or_zero(q, load_step(weights + i));
    };
    int64_t i = 0;
    for (; i + kStep<S> <= count; i += kStep<S>) {
      block.next_logits.fetch_step(i);
      const V q = kUniform ? block.smoothing : block.q(i);
      add_term<Kind>(sums, load_step(block.x + i), q);
      add_weights(i, q);
    }
    if (i < count) {
      // The tail is a whole step that ends with the block. Its first lanes have been added already,
      // so they get x = -inf and q = 0. That q is not uniform.
      constexpr Terms kTailKind = kUniform ? Terms::kGeneral : Kind;
      const int64_t last = count - kStep<S>;
      const V x = clear_first_lanes(load_step(block.x + last), i - last, S(-INFINITY));
      const V q = clear_first_lanes(block.q(last), i - last);
      add_term<kTailKind>(sums, x, q);
      add_weights(last, q);
    }

    total.exps = kProbabilities ? 1 : total.exps + sum_lanes(sums.exps);
    if (!kUniform || target_.smoothing != 0) total.gaps += sum_lanes(sums.gaps);
    total.mass += kUniform ? double(target_.smoothing) * count : sum_lanes(sums.mass);
    if (weights) total.weight += sum_lanes(sums.weight);
  }

  TPO_INLINE void row_gradient(S* grad, const TileGradFactors<S>& factors, int64_t row,
                               int64_t first, int64_t count) {
    if (tile_.label_class[row] < 0) {
      std::fill_n(grad, count, S(0));
    } else if (job_.softmax) {
      block_gradient</*Softmax=*/true>(grad, factors, row, first, count);
    } else {
      block_gradient</*Softmax=*/false>(grad, factors, row, first, count);
    }
  }

  template <bool Softmax>
  __attribute__((flatten)) void block_gradient(S* grad, const TileGradFactors<S>& factors,
                                               int64_t row, int64_t first, int64_t count) {
    const Block block = read_block(row, first, count);
    const V row_max(factors.max[row]);
    const V softmax_factor(factors.softmax_factor[row]);
    const V weight(factors.weight[row]);
    for_each_whole_step<S>(count, [&](int64_t i, Whole) TPO_LAMBDA {
      block.next_logits.fetch_step(i);
      const V x = load_step(block.x + i);
      const V q = block.q(i);
      if constexpr (Softmax) {
        store_step(grad + i, math::logit_grad(x, q, row_max, softmax_factor, weight));
      } else {
        store_step(grad + i, math::probability_grad(x, q, weight));
      }
    });

    // If the label's class is in this block, correct it for the confidence that q lacked.
    const int64_t label_index = tile_.label_class[row] - first;
    if (job_.soft || label_index < 0 || label_index >= count) return;
    if constexpr (Softmax) {
      grad[label_index] -= factors.weight[row] * target_.confidence;
    } else {
      const S q = target_.smoothing_of(first + label_index) + target_.confidence;
      grad[label_index] = math::probability_grad(block.x[label_index], q, factors.weight[row]);
    }
  }

  const RowTile<S>& tile_;
  const CrossEntropyRows& job_;
  const math::SoftTarget<S>& target_;
  Buffers& buffers_;
  RowReader<S> logit_reader_, label_reader_;
};

}  // namespace tpo::CPU_CAPABILITY
