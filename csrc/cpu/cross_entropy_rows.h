// The cross entropy loops, forward and backward, on a tile of rows.
//
// Long dense rows are vectorised along their classes. Any other layout, and rows of a few classes,
// are vectorised across rows, from a buffer that holds one line for each class. Both work on blocks
// that stay in cache between their two passes, so the logits come from memory once.
#pragma once

#include "cpu/elementary.h"
#include "cpu/tiles.h"
#include "math/cross_entropy.h"

namespace tpo::CPU_CAPABILITY {

constexpr int64_t kTileRows = 512;

template <class S>
struct alignas(64) PerRow {
  S data[kTileRows + 48];  // room for fill_padded, and an odd number of cache lines
  S& operator[](int64_t i) { return data[i]; }
  const S& operator[](int64_t i) const { return data[i]; }
};

// The rows of one tile. Lanes past `rows` hold leftovers, which are computed on and dropped.
template <class S>
class RowTile {
  using V = Vec<S>;
  using Sums = math::RowSums<V>;
  using In = CrossEntropyRows::In;
  static constexpr int64_t kLines = 32;

 public:
  int64_t rows = 0;
  int64_t classes_of[kTileRows] = {};  // for indices
  PerRow<S> max{}, exps{}, gaps{}, mass{}, weight{}, picked{};
  PerRow<S> softmax_factor{};

  static bool along_classes(const CrossEntropyRows& job) {
    const bool dense = job.logit_stride == 1 && job.out_stride == 1;
    return job.classes >= (job.map.numel < kStep<S> ? 2 : 48) &&
           (dense || job.map.numel < kStep<S>);
  }

  static Tiling tiling(const CrossEntropyRows& job) {
    const int64_t rows = lesser(greater(kGrain / job.classes, int64_t{1}), kTileRows);
    return along_classes(job) ? Tiling(job.map, true, rows) : Tiling(job.map, false, kTileRows);
  }

  RowTile(const CrossEntropyRows& job, const Tiling& tiling)
      : job_(job), map_(job.map), tiling_(tiling), target_(job) {
    std::copy_n(map_.size, tiling.split + 1, size_);
  }

  // Returns false if a class index is out of range.
  bool open(int64_t number) {
    tile_.seek(map_, tiling_, number, ~0u);
    size_[tiling_.split] = tile_.extent(map_, tiling_);
    rows = size_[tiling_.split] * tiling_.below;
    if (job_.soft) return true;
    PerRow<double> labels;
    read(labels.data, map_.in[In::kLabel]);
    bool good = true;
    for (int64_t r = 0; r < rows; ++r) {
      classes_of[r] = math::class_of(labels[r], job_.classes, job_.ignore_index);
      good &= classes_of[r] != math::kBadClass;
    }
    return good;
  }

  bool counts(int64_t row) const { return job_.soft || classes_of[row] >= 0; }

  // One value for each row, to or from an operand.
  template <class To>
  void read(To* to, const Operand& from, int64_t shift = 0) const {
    gather(to, from.data, from.dtype, offset(from) + shift, box(from));
  }

  void write(const Operand& to, const S* from, int64_t shift = 0) const {
    scatter(to.data, to.dtype, offset(to) + shift, from, box(to));
  }

  // Fills max, exps, gaps, mass, weight and picked, the logit of a row's class.
  void sum() {
    if (!along_classes(job_)) return target_.uniform ? sum_across<true>() : sum_across<false>();
    for (int64_t r = 0; r < rows; ++r) {
      if (counts(r)) target_.uniform ? sum_along<true>(r) : sum_along<false>(r);
    }
  }

  TPO_INLINE Sums sums_at(int64_t r) const {
    return {V::loadu(&max[r]), V::loadu(&exps[r]), V::loadu(&gaps[r]), V::loadu(&mass[r]),
            V::loadu(&weight[r])};
  }

  // Writes the gradient from max, softmax_factor and weight.
  void differentiate() {
    if (!along_classes(job_)) return differentiate_across();
    for (int64_t r = 0; r < rows; ++r) differentiate_along(r);
  }

 private:
  int64_t offset(const Operand& operand) const { return tile_.offset(map_, tiling_, operand); }
  Box box(const Operand& operand) const { return {tiling_.split + 1, size_, operand.stride}; }

  // Classes [first, first + n) of a row, in place if they are dense and of type S.
  const S* classes_in(const Operand& from, int64_t stride, int64_t row, int64_t first, int64_t n,
                      S* buffer) const {
    const int64_t at = offset(from) + row * from.stride[0] + first * stride;
    if (from.dtype == Types::of<S> && stride == 1) return static_cast<const S*>(from.data) + at;
    gather(buffer, from.data, from.dtype, at, Box{1, &n, &stride});
    return buffer;
  }

  // Fetches the block after this one while the arithmetic runs.
  struct Prefetcher {
    uintptr_t address = 0;
    int64_t item = 0;

    TPO_INLINE void operator()(int64_t i) const {
      for (int64_t byte = 0; byte < int64_t(kStep<S> * sizeof(S)); byte += 64) {
        __builtin_prefetch(reinterpret_cast<const void*>(address + i * item + byte), 0, 2);
      }
    }
  };

  Prefetcher after(const Operand& from, int64_t row, int64_t end) const {
    const int64_t item = from.dtype == DType::F16 || from.dtype == DType::BF16 ? 2 : sizeof(S);
    const int64_t at = offset(from) + row * from.stride[0] + end;
    return {reinterpret_cast<uintptr_t>(from.data) + at * item, item};
  }

  // q for one step of a block that starts at class `first`, without a class index's share.
  struct BlockTarget {
    const S *label, *prior;
    V keep, smoothing;

    template <class Count>
    TPO_INLINE Step<S> operator()(int64_t i, Count count) const {
      Step<S> q{smoothing, smoothing};
      if (prior) {
        const auto p = load_step(prior + i, count);
        q = {smoothing * p.lo, smoothing * p.hi};
      }
      if (label) {
        const auto y = load_step(label + i, count);
        q = {fmadd(keep, y.lo, q.lo), fmadd(keep, y.hi, q.hi)};
      }
      return q;
    }
  };

  BlockTarget block_target(int64_t row, int64_t first, int64_t n) {
    const Operand& label = map_.in[In::kLabel];
    return {job_.soft ? classes_in(label, job_.label_stride, row, first, n, block_labels_.data)
                      : nullptr,
            target_.prior ? target_.prior + first : nullptr, V(target_.keep), V(target_.smoothing)};
  }

  // NaN may be dropped here: it reaches the sums through the exponentials.
  static S block_max(const S* x, int64_t n) {
    V a(math::kNoMaximum<S>), b = a, c = a, d = a;
    int64_t i = 0;
    for (; i + 2 * kStep<S> <= n; i += 2 * kStep<S>) {
      const auto first = load_step(x + i), second = load_step(x + i + kStep<S>);
      a = clamp_min(a, first.lo), b = clamp_min(b, first.hi);
      c = clamp_min(c, second.lo), d = clamp_min(d, second.hi);
    }
    for_each_step<S>(i, n, [&](int64_t k, auto count) TPO_LAMBDA {
      const auto step = load_step(x + k, count);
      a = clamp_min(a, step.lo), b = clamp_min(b, step.hi);
    });
    const auto larger = [](const V& u, const V& v) { return clamp_min(u, v); };
    return at::vec::vec_reduce_all<S>(larger, larger(larger(a, b), larger(c, d)));
  }

  template <bool Uniform>
  __attribute__((flatten)) void sum_along(int64_t row) {
    const Operand& logits = map_.in[In::kLogits];
    math::RowSums<double> total{math::kNoMaximum<S>};
    for (int64_t first = 0; first < job_.classes; first += kTile) {
      const int64_t n = lesser(kTile, job_.classes - first), own = classes_of[row] - first;
      const S* x = classes_in(logits, job_.logit_stride, row, first, n, block_.data);
      if (!job_.soft && own >= 0 && own < n) picked[row] = x[own];
      const S top = block_max(x, n);
      if (first == 0) total.max = top;
      if (top > total.max) total.raise_max(top);

      const BlockTarget q_of = block_target(row, first, n);
      const S* weights = target_.weight ? target_.weight + first : nullptr;
      const Prefetcher next_logits = after(logits, row, first + n);
      const Prefetcher next_labels =
          job_.soft ? after(map_.in[In::kLabel], row, first + n) : next_logits;
      Sums sums{V(S(total.max))};
      for_each_step<S>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
        next_logits(i);
        auto step = load_step(x + i, count);
        if constexpr (Uniform && std::is_same_v<decltype(count), Whole>) {
          sums.add_uniform(step.lo, q_of.smoothing);
          sums.add_uniform(step.hi, q_of.smoothing);
        } else {
          next_labels(i);
          step = fill_spare_lanes(step, count, -std::numeric_limits<S>::infinity());
          const auto q = fill_spare_lanes(q_of(i, count), count);
          sums.add(step.lo, q.lo);
          sums.add(step.hi, q.hi);
          if (!Uniform && weights) {
            const auto w = load_step(weights + i, count);
            sums.weight =
                sums.weight + (math::times_or_zero(q.lo, w.lo) + math::times_or_zero(q.hi, w.hi));
          }
        }
      });
      total.exps += sum_lanes(sums.exps);
      if (!Uniform || target_.smoothing != 0) total.gaps += sum_lanes(sums.gaps);
      total.mass += Uniform ? double(target_.smoothing) * n : sum_lanes(sums.mass);
      if (!Uniform && weights) total.weight += sum_lanes(sums.weight);
    }
    max[row] = total.max, exps[row] = total.exps, gaps[row] = total.gaps;
    mass[row] = total.mass, weight[row] = total.weight;
  }

  __attribute__((flatten)) void differentiate_along(int64_t row) {
    const Operand &logits = map_.in[In::kLogits], &out = map_.out[0];
    const bool in_place = out.dtype == Types::of<S> && job_.out_stride == 1;
    const V top(max[row]), factor(softmax_factor[row]), row_weight(weight[row]);
    for (int64_t first = 0; first < job_.classes; first += kTile) {
      const int64_t n = lesser(kTile, job_.classes - first), own = classes_of[row] - first;
      const int64_t at = offset(out) + row * out.stride[0] + first * job_.out_stride;
      S* to = in_place ? static_cast<S*>(out.data) + at : block_.data;
      if (counts(row)) {
        const S* x = classes_in(logits, job_.logit_stride, row, first, n, block_.data);
        const BlockTarget q_of = block_target(row, first, n);
        const Prefetcher next_logits = after(logits, row, first + n);
        for_each_step<S>(0, n, [&](int64_t i, auto count) TPO_LAMBDA {
          next_logits(i);
          const auto step = load_step(x + i, count), q = q_of(i, count);
          store_step(to + i,
                     {math::logit_grad(step.lo, q.lo, top, factor, row_weight),
                      math::logit_grad(step.hi, q.hi, top, factor, row_weight)},
                     count);
        });
        if (!job_.soft && own >= 0 && own < n) to[own] -= weight[row] * target_.keep;
      } else {
        std::fill_n(to, n, S(0));
      }
      if (!in_place) scatter(out.data, out.dtype, at, to, Box{1, &n, &job_.out_stride});
    }
  }

  void read_line(int64_t line, int64_t c) {
    read(lines_[line].data, map_.in[In::kLogits], c * job_.logit_stride);
    if (job_.soft) read(labels_[line].data, map_.in[In::kLabel], c * job_.label_stride);
    // Spare lanes repeat the first row.
    for (int64_t r = rows; r % kLanes<S>; ++r) {
      lines_[line][r] = lines_[line][0];
      if (job_.soft) labels_[line][r] = labels_[line][0];
    }
  }

  TPO_INLINE V q_across(int64_t line, int64_t c, int64_t r) const {
    const V under(target_.under(c));
    return job_.soft ? fmadd(V(target_.keep), V::loadu(&labels_[line][r]), under) : under;
  }

  template <bool Uniform>
  __attribute__((flatten)) void sum_across() {
    for (int64_t first = 0; first < job_.classes; first += kLines) {
      const int64_t n = lesser(kLines, job_.classes - first);
      for (int64_t line = 0; line < n; ++line) read_line(line, first + line);
      for (int64_t r = 0; !job_.soft && r < rows; ++r) {
        const uint64_t own = classes_of[r] - first;
        if (own < uint64_t(n)) picked[r] = lines_[own][r];
      }
      for (int64_t r = 0; r < rows; r += kLanes<S>) {
        V top = first == 0 ? V(math::kNoMaximum<S>) : V::loadu(&max[r]);
        for (int64_t line = 0; line < n; ++line) top = clamp_min(top, V::loadu(&lines_[line][r]));
        Sums before{top}, sums{top};
        if (first > 0) {
          before = sums_at(r);
          before.raise_max(top);
        }
        for (int64_t line = 0; line < n; ++line) {
          const V x = V::loadu(&lines_[line][r]);
          if constexpr (Uniform) {
            sums.add_uniform(x, V(target_.smoothing));
          } else {
            const V q = q_across(line, first + line, r);
            sums.add(x, q);
            if (target_.weight) {
              sums.weight = sums.weight + math::times_or_zero(q, V(target_.weight[first + line]));
            }
          }
        }
        if (Uniform) sums.mass = V(target_.smoothing * n);
        if (Uniform && target_.smoothing == 0) sums.gaps = V(0);
        sums.add_sums(before);
        top.store(&max[r]), sums.exps.store(&exps[r]), sums.gaps.store(&gaps[r]);
        sums.mass.store(&mass[r]), sums.weight.store(&weight[r]);
      }
    }
  }

  __attribute__((flatten)) void differentiate_across() {
    // Classes are compared as offsets within a group, which S holds exactly.
    PerRow<S>& own = picked;
    for (int64_t first = 0; first < job_.classes; first += kLines) {
      for (int64_t r = 0; r < rows; ++r) {
        const int64_t c = job_.soft ? job_.classes + kLines : classes_of[r];
        own[r] = c < 0 ? S(-1) : S(int32_t(lesser(uint64_t(c - first), uint64_t(kLines))));
      }
      for (int64_t c = first; c < lesser(first + kLines, job_.classes); ++c) {
        read_line(0, c);
        const V here(S(c - first)), keep(target_.keep);
        for (int64_t r = 0; r < rows; r += kLanes<S>) {
          const V own_line = V::loadu(&own[r]), q = q_across(0, c, r) + (keep & (own_line == here));
          const V grad = math::logit_grad(V::loadu(&lines_[0][r]), q, V::loadu(&max[r]),
                                          V::loadu(&softmax_factor[r]), V::loadu(&weight[r]));
          (grad & (own_line >= V(0))).store(&lines_[0][r]);
        }
        write(map_.out[0], lines_[0].data, c * job_.out_stride);
      }
    }
  }

  const CrossEntropyRows& job_;
  const Map& map_;
  const Tiling& tiling_;
  const math::SoftTarget<S> target_;
  Tile tile_;
  int64_t size_[kMaxRank];
  PerRow<S> lines_[kLines], labels_[kLines];
  Buffer<S> block_, block_labels_;
};

}  // namespace tpo::CPU_CAPABILITY
