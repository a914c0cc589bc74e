// A tile of the rows of a cross entropy: their classes, their sums, and where they lie.
#pragma once

#include "cpu/common/elementary.h"
#include "cpu/common/tiles.h"
#include "math/cross_entropy.h"

namespace tpo::CPU_CAPABILITY {

using In = CrossEntropyRows::In;

constexpr int64_t kTileRows = 512;

template <class S>
struct alignas(64) PerRow {
  S data[kTileRows + 48];  // room for fill_padded, and an odd number of cache lines
  S& operator[](int64_t i) { return data[i]; }
  const S& operator[](int64_t i) const { return data[i]; }
};

// Which of a row's terms a loop is compiled for.
enum class Terms { Uniform, General, Probabilities };

template <Terms Kind, class V>
TPO_INLINE void add_term(math::RowSums<V>& sums, V x, V q) {
  if constexpr (Kind == Terms::Uniform) sums.add_uniform(x, q);
  if constexpr (Kind == Terms::General) sums.add(x, q);
  if constexpr (Kind == Terms::Probabilities) sums.add_probability(x, q);
}

// Lanes past `rows` hold leftovers, which are computed on and dropped.
template <class S>
class RowTile {
  using V = Step<S>;

 public:
  const CrossEntropyRows& job;
  const Tiling& tiling;
  const math::SoftTarget<S> target;
  int64_t rows = 0;
  PerRow<int64_t> classes_of;  // 0 for a distribution, and negative for a row that does not count
  PerRow<S> max, exps, gaps, mass, weight, softmax_factor;
  PerRow<S> picked;  // the logit of a row's class

  RowTile(const CrossEntropyRows& job, const Tiling& tiling)
      : job(job), tiling(tiling), target(job) {
    std::copy_n(job.map.size, tiling.split + 1, size_);
    const int64_t padded = round_up(tiling.tile_size(), kStep<S>);
    std::fill_n(classes_of.data, padded, 0);
    for (auto* each : {&max, &gaps, &mass, &weight, &softmax_factor}) {
      fill_padded(each->data, S(0), padded);
    }
    for (auto* each : {&exps, &picked}) fill_padded(each->data, S(1), padded);
  }

  // Returns false if a class index is out of range.
  bool open(int64_t number) {
    tile_.seek(job.map, tiling, number, ~0u);
    size_[tiling.split] = tile_.extent(job.map, tiling);
    rows = size_[tiling.split] * tiling.below;
    if (job.soft) return true;
    const Operand& label = job.map.in[In::kLabel];
    if (label.dtype == DType::I64 && is_one_run(label)) {
      return classify(static_cast<const int64_t*>(label.data) + offset(label));
    }
    PerRow<double> labels;
    read(labels.data, label);
    return classify(labels.data);
  }

  template <class Body>
  TPO_INLINE void with_terms(const Body& body) const {
    if (target.uniform) return body.template operator()<Terms::Uniform>();
    if (job.softmax) return body.template operator()<Terms::General>();
    body.template operator()<Terms::Probabilities>();
  }

  int64_t offset(const Operand& operand) const { return tile_.offset(job.map, tiling, operand); }

  bool is_one_run(const Operand& operand) const {
    return tiling.split == 0 && operand.stride[0] == 1;
  }

  // The offset of each row's class 0.
  void locate(int64_t* to, const Operand& operand) const {
    to[0] = offset(operand);
    for (int64_t d = 0, below = 1; d <= tiling.split; below *= size_[d++]) {
      const int64_t n = size_[d], stride = operand.stride[d];
      if (d == 0) {
        for (int64_t i = 1, first = to[0]; i < n; ++i) to[i] = first + i * stride;
      } else {
        for (int64_t i = below; i < n * below; ++i) to[i] = to[i - below] + stride;
      }
    }
  }

  // One value for each row, to or from an operand.
  template <class To>
  void read(To* to, const Operand& from, int64_t shift = 0) const {
    gather(to, from.data, from.dtype, offset(from) + shift, layout(from));
  }

  void write(const Operand& to, const S* from, int64_t shift = 0) const {
    scatter(to.data, to.dtype, offset(to) + shift, from, layout(to));
  }

  bool has_own_class(int64_t r) const { return uint64_t(classes_of[r]) < uint64_t(job.classes); }

  void pick() {
    visit_own_classes(job.map.in[In::kLogits], job.logit_stride,
                      [&](int64_t row, auto& logit) { picked[row] = logit; });
  }

  // Calls body(row, element) for the class of each row that counts.
  template <class Body>
  void visit_own_classes(const Operand& operand, int64_t stride, const Body& body) const {
    int64_t at[kTileRows];
    locate(at, operand);
    Types::visit_floating(operand.dtype, [&](auto type) {
      auto* data = static_cast<typename decltype(type)::type*>(operand.data);
      for (int64_t r = 0; r < rows; ++r) {
        if (has_own_class(r)) body(r, data[at[r] + classes_of[r] * stride]);
      }
    });
  }

  TPO_INLINE math::RowSums<V> sums_at(int64_t r) const {
    return {load_step(&max[r]), load_step(&exps[r]), load_step(&gaps[r]), load_step(&mass[r]),
            load_step(&weight[r])};
  }

  TPO_INLINE void set_sums(int64_t r, const math::RowSums<V>& sums) {
    store_step(&max[r], sums.max), store_step(&exps[r], sums.exps), store_step(&gaps[r], sums.gaps);
    store_step(&mass[r], sums.mass), store_step(&weight[r], sums.weight);
  }

  TPO_INLINE void set_sums(int64_t r, const math::RowSums<double>& sums) {
    max[r] = sums.max, exps[r] = sums.exps, gaps[r] = sums.gaps;
    mass[r] = sums.mass, weight[r] = sums.weight;
  }

 private:
  StridedLayout layout(const Operand& operand) const {
    return {tiling.split + 1, size_, operand.stride};
  }

  template <class Label>
  bool classify(const Label* __restrict labels) {
    const int64_t n = rows, classes = job.classes + job.is_run;
    const Label ignore_index = job.ignore_index;
    int64_t bad = 0;
    for (int64_t r = 0; r < n; ++r) {
      classes_of[r] = math::class_of(labels[r], classes, ignore_index);
      bad |= -int64_t(classes_of[r] == math::kBadClass);
    }
    return !bad;
  }

  Tile tile_;
  int64_t size_[kMaxRank];
};

// Fetches what a loop will read next, while its arithmetic runs.
template <class S>
struct Prefetcher {
  const char* first;
  int64_t item;

  Prefetcher(const Operand& from, int64_t offset)
      : item(from.dtype == DType::F16 || from.dtype == DType::BF16 ? 2 : sizeof(S)) {
    first = reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(from.data) + offset * item);
  }

  // One step, from element i.
  TPO_INLINE void operator()(int64_t i) const {
    prefetch<Cache::kSecondLevel>(first, i * item, kStep<S> * sizeof(S));
  }
};

}  // namespace tpo::CPU_CAPABILITY
