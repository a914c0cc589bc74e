// A tile: the rows of a cross entropy that one thread works on at a time.
//
// RowTile knows where those rows lie in each operand, and what their labels are. TileSums and
// TileGradFactors hold what forward and backward know about each row. All three keep an array for
// each quantity, so that a SIMD lane can take a row. Lanes past the tile's last row hold leftovers,
// whose results are dropped.
#pragma once

#include "cpu/common/elementary.h"
#include "cpu/common/tiles.h"
#include "math/cross_entropy.h"

namespace tpo::CPU_CAPABILITY {

using In = CrossEntropyRows::In;

constexpr int64_t kTileRows = 512;

// One value for each row of a tile.
template <class S>
struct alignas(64) PerRow {
  // Leaves room for fill_padded. It also gives floats an odd number of cache lines, so that
  // consecutive arrays fall into different cache sets.
  static constexpr int64_t kPadding = 48;

  S data[kTileRows + kPadding];

  S& operator[](int64_t i) { return data[i]; }
  const S& operator[](int64_t i) const { return data[i]; }
};

// Each forward loop is compiled once for each way to add a class to a row's sums.
enum class Terms { kUniform, kGeneral, kProbabilities };

template <Terms Kind, class V>
TPO_INLINE void add_term(math::RowSums<V>& sums, V x, V q) {
  if constexpr (Kind == Terms::kUniform) sums.add_uniform(x, q);
  if constexpr (Kind == Terms::kGeneral) sums.add(x, q);
  if constexpr (Kind == Terms::kProbabilities) sums.add_probability(x, q);
}

template <class S>
class RowTile {
 public:
  const CrossEntropyRows& job;
  const Tiling& tiling;
  const math::SoftTarget<S> target;
  int64_t rows = 0;
  // As from math::class_of(), so it is negative for a row that does not count. 0 for a soft label.
  PerRow<int64_t> label_class;
  PerRow<S> label_logit;  // the logit of that class, once a loop has read it

  RowTile(const CrossEntropyRows& job, const Tiling& tiling)
      : job(job), tiling(tiling), target(job) {
    std::copy_n(job.map.size, tiling.split + 1, size_);
    std::fill_n(label_class.data, padded_capacity(), 0);
    fill_padded(label_logit.data, S(1), padded_capacity());
  }

  // The rows of the largest tile, rounded up to whole steps.
  int64_t padded_capacity() const { return round_up(tiling.tile_size(), kStep<S>); }

  // Moves to the tile with this number, and reads its class indices. Returns false if one is bad.
  // It is not inlined, so that all jobs share one copy.
  __attribute__((noinline)) bool seek(int64_t number) {
    tile_.seek(job.map, tiling, number, Tile::kAllDims);
    size_[tiling.split] = tile_.extent(job.map, tiling);
    rows = size_[tiling.split] * tiling.below;
    if (job.soft) return true;
    const Operand& label = job.map.in[In::kLabel];
    if (label.dtype == DType::I64 && is_contiguous(label)) {
      const int64_t* const labels = static_cast<const int64_t*>(label.data) + offset(label);
      const int64_t bytes = rows * sizeof(int64_t);
      prefetch<Cache::kSecondLevel>(labels, bytes, bytes);  // those of the next tile
      return set_label_classes(labels);
    }
    PerRow<double> labels;
    read(labels.data, label);
    return set_label_classes(labels.data);
  }

  // Calls body<Kind>() with the job's kind of terms.
  template <class Body>
  TPO_INLINE void with_terms(const Body& body) const {
    if (target.uniform) {
      body.template operator()<Terms::kUniform>();
    } else if (job.softmax) {
      body.template operator()<Terms::kGeneral>();
    } else {
      body.template operator()<Terms::kProbabilities>();
    }
  }

  // The offset of the tile's first row.
  int64_t offset(const Operand& operand) const { return tile_.offset(job.map, tiling, operand); }

  // Whether each row of the tile starts one element after the row before it.
  bool is_contiguous(const Operand& operand) const {
    return tiling.split == 0 && operand.stride[0] == 1;
  }

  // Writes the offset of each row's class 0.
  void row_offsets(int64_t* offsets, const Operand& operand) const {
    offsets[0] = offset(operand);
    int64_t filled = 1;
    for (int64_t d = 0; d <= tiling.split; ++d) {
      const int64_t size = size_[d];
      const int64_t stride = operand.stride[d];
      if (d == 0) {
        // Here no entry depends on the one before it, so the loop vectorises.
        const int64_t first = offsets[0];
        for (int64_t i = 1; i < size; ++i) offsets[i] = first + i * stride;
      } else {
        for (int64_t i = filled; i < size * filled; ++i) offsets[i] = offsets[i - filled] + stride;
      }
      filled *= size;
    }
  }

  // These two copy one value for each row, which lies `class_offset` elements after its class 0.
  template <class To>
  void read(To* to, const Operand& from, int64_t class_offset = 0) const {
    gather(to, from.data, from.dtype, offset(from) + class_offset, layout(from));
  }

  void write(const Operand& to, const S* from, int64_t class_offset = 0) const {
    scatter(to.data, to.dtype, offset(to) + class_offset, from, layout(to));
  }

  // These two copy the tile's entries of an array that has one S for each row of the job.
  void read_per_row(PerRow<S>& to, const void* array) const {
    const Operand& row_number = job.map.in[In::kRowNumber];
    gather(to.data, array, Types::of<S>, offset(row_number), layout(row_number));
  }

  void write_per_row(void* array, const PerRow<S>& from) const {
    const Operand& row_number = job.map.in[In::kRowNumber];
    scatter(array, Types::of<S>, offset(row_number), from.data, layout(row_number));
  }

  // False for a row that does not count, and for a class of another shard.
  bool holds_label_class(int64_t row) const {
    return uint64_t(label_class[row]) < uint64_t(job.classes);
  }

  // Calls body(row, element) with the operand's element at each label's class.
  template <class Body>
  void for_each_label_element(const Operand& operand, int64_t class_stride,
                              const Body& body) const {
    int64_t offsets[kTileRows];
    row_offsets(offsets, operand);
    Types::visit_floating(operand.dtype, [&](auto type) {
      auto* data = static_cast<typename decltype(type)::type*>(operand.data);
      for (int64_t row = 0; row < rows; ++row) {
        if (holds_label_class(row)) body(row, data[offsets[row] + label_class[row] * class_stride]);
      }
    });
  }

  void read_label_logits() {
    for_each_label_element(job.map.in[In::kLogits], job.logit_stride,
                           [&](int64_t row, auto& logit) { label_logit[row] = logit; });
  }

 private:
  StridedLayout layout(const Operand& operand) const {
    return {tiling.split + 1, size_, operand.stride};
  }

  // Returns false if a label is bad. As one loop, this would not vectorise.
  template <class Label>
  bool set_label_classes(const Label* __restrict labels) {
    const int64_t count = rows;
    const int64_t limit = job.valid_labels.limit;
    const Label ignore_index = job.valid_labels.ignore_index;
    for (int64_t row = 0; row < count; ++row) {
      label_class[row] = math::class_of(labels[row], limit, ignore_index);
    }
    int64_t lowest = 0;
    for (int64_t row = 0; row < count; ++row) lowest = min(lowest, label_class[row]);
    return lowest != math::kBadClass;
  }

  Tile tile_;
  int64_t size_[kMaxRank];  // of this tile, in the dimensions up to tiling.split
};

// For forward: the math::RowSums of each row of a tile.
template <class S>
struct TileSums {
  PerRow<S> max, exps, gaps, mass, weight;

  // The sums start as those of probabilities over no classes, and stay so if a job reads only each
  // label's class.
  explicit TileSums(const RowTile<S>& tile) {
    const int64_t count = tile.padded_capacity();
    for (auto* array : {&max, &gaps, &mass, &weight}) fill_padded(array->data, S(0), count);
    fill_padded(exps.data, S(1), count);
  }

  math::RowSums<S> get(int64_t row) const {
    return {max[row], exps[row], gaps[row], mass[row], weight[row]};
  }

  TPO_INLINE void set(int64_t row, const math::RowSums<double>& sums) {
    max[row] = sums.max;
    exps[row] = sums.exps;
    gaps[row] = sums.gaps;
    mass[row] = sums.mass;
    weight[row] = sums.weight;
  }

  // These two take a step of rows, starting at `row`.
  TPO_INLINE math::RowSums<Step<S>> load(int64_t row) const {
    return {load_step(&max[row]), load_step(&exps[row]), load_step(&gaps[row]),
            load_step(&mass[row]), load_step(&weight[row])};
  }

  TPO_INLINE void store(int64_t row, const math::RowSums<Step<S>>& sums) {
    store_step(&max[row], sums.max);
    store_step(&exps[row], sums.exps);
    store_step(&gaps[row], sums.gaps);
    store_step(&mass[row], sums.mass);
    store_step(&weight[row], sums.weight);
  }
};

// For backward: the arguments of math::logit_grad() that all classes of a row share.
template <class S>
struct TileGradFactors {
  PerRow<S> max, softmax_factor, weight;

  explicit TileGradFactors(const RowTile<S>& tile) {
    const int64_t count = tile.padded_capacity();
    for (auto* array : {&max, &softmax_factor, &weight}) fill_padded(array->data, S(0), count);
  }

  // Reads the statistics of the tile's rows, and multiplies the incoming gradient into them.
  void read(const RowTile<S>& tile, const CrossEntropyStatistics& statistics) {
    const int64_t rows = tile.rows;
    PerRow<S> grad;
    tile.read(grad.data, tile.job.map.in[In::kGrad]);
    tile.read_per_row(max, statistics.max);
    tile.read_per_row(softmax_factor, statistics.softmax_factor);
    if (statistics.weight) {
      tile.read_per_row(weight, statistics.weight);
    } else {
      fill_padded(weight.data, S(1), rows);
    }
    const S mean_factor = *static_cast<const S*>(statistics.mean_factor);
    for (int64_t row = 0; row < rows; ++row) {
      softmax_factor[row] *= grad[row] * mean_factor;
      weight[row] *= grad[row] * mean_factor;
    }
  }
};

}  // namespace tpo::CPU_CAPABILITY
