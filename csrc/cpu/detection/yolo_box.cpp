// yolo_box on the CPU. A thread takes a tile of consecutive cells of one plane (jobs/yolo_box.h),
// and each SIMD lane takes a cell. It finds the cells whose confidence passes the threshold, writes
// their boxes, and then writes their scores. Everything else in the result is 0.
//
// The scores are most of the work. x usually holds each class's cells together, but the result
// holds each cell's classes together. So a tile is either scored whole and transposed or, if few of
// its cells are confident, those are gathered one by one.
#include "math/yolo_box.h"

#include "cpu/common/convert.h"
#include "cpu/common/denormals.h"
#include "cpu/common/elementary.h"
#include "cpu/common/heap_array.h"
#include "cpu/common/lane_bits.h"
#include "cpu/common/transpose.h"

namespace tpo::CPU_CAPABILITY {
namespace {

constexpr int64_t kTileCells = 256;

template <class S>
class CellTile {
  using V = Step<S>;

  // One value for each cell of the tile.
  struct alignas(64) TileArray {
    S data[kTileCells + kLanes<S>];  // gather may write up to a vector past the end
  };

 public:
  CellTile(const YoloBoxJob& job, int64_t plane, int64_t first_cell)
      : job_(job),
        image_(plane / job.anchors),
        anchor_(plane % job.anchors),
        first_cell_(first_cell),
        cells_(min(kTileCells, job.cells() - first_cell)),
        x_offset_(job.plane_offset(image_, anchor_) + first_cell * job.cell_stride),
        boxes_(static_cast<S*>(job.boxes) + (plane * job.cells() + first_cell) * 4),
        scores_(static_cast<S*>(job.scores) + (plane * job.cells() + first_cell) * job.classes) {}

  void decode() {
    find_confident_cells();
    write_boxes();
    // Reading one cell of a channel costs a cache line, as sixteen do. So gathering pays only if
    // about one cell in a cache line is confident, or fewer.
    constexpr int kCellsPerConfidentCell = 12;
    const bool few_are_confident = kCellsPerConfidentCell * confident_count_ <= cells_;
    const bool classes_fill_vectors = job_.channel_stride == 1 && job_.classes >= kStep<S>;
    if (few_are_confident || classes_fill_vectors) {
      score_cell_by_cell();
    } else {
      score_by_transposing();
    }
  }

 private:
  // Reads the tile's cells from `offset` in x on, and pads them to whole vectors with zeros.
  void read_cells(TileArray& array, int64_t offset) const {
    gather(array.data, job_.x, job_.dtype, offset, StridedLayout{1, &cells_, &job_.cell_stride});
    std::fill(array.data + cells_, array.data + round_up(cells_, kStep<S>), S(0));
  }

  void read_channel(TileArray& array, int64_t channel) const {
    read_cells(array, x_offset_ + channel * job_.channel_stride);
  }

  // A tile's part of a channel is too short for the processor to notice that it is being read.
  void prefetch_channel(int64_t channel) const {
    if (job_.cell_stride != 1) return;
    const bool is_half = job_.dtype == DType::F16 || job_.dtype == DType::BF16;
    const int64_t element_bytes = is_half ? 2 : sizeof(S);
    prefetch(job_.x, (x_offset_ + channel * job_.channel_stride) * element_bytes,
             cells_ * element_bytes);
  }

  // A NaN is not dropped.
  TPO_INLINE V is_dropped(const V& confidence) const { return confidence < V(job_.conf_threshold); }

  void find_confident_cells() {
    TileArray iou;
    read_channel(confidence_, YoloBoxJob::kObjectness);
    if (job_.iou_aware) {
      read_cells(iou, job_.iou_offset(image_, anchor_) + first_cell_ * job_.cell_stride);
    }
    for (int64_t i = 0; i < cells_; i += kStep<S>) {
      const V objectness = load_step(confidence_.data + i);
      const V confidence =
          job_.iou_aware
              ? math::iou_aware_confidence(objectness, load_step(iou.data + i), V(job_.iou_factor))
              : math::sigmoid(objectness);
      store_step(confidence_.data + i, confidence);
      const V is_cell = lane_numbers<S>() < V(cells_ - i);
      const V is_confident = math::unless(is_dropped(confidence), is_cell);
      for_each_bit(lane_bits(is_confident),
                   [&](int lane) { confident_cells_[confident_count_++] = i + lane; });
    }
  }

  // Decodes every cell's box, one axis at a time, and copies out those of the confident cells.
  void write_boxes() const {
    std::fill_n(boxes_, 4 * cells_, S(0));
    if (confident_count_ == 0) return;
    S image_size[2 + kLanes<S>];  // the height and the width, and the room that gather needs
    gather(image_size, job_.image_sizes, job_.size_dtype, 2 * image_, 2);

    TileArray grid_index[2] = {};  // each cell's column, and its row
    int64_t row = first_cell_ / job_.width;
    int64_t column = first_cell_ % job_.width;
    for (int64_t i = 0; i < cells_; ++i) {
      grid_index[0].data[i] = column;
      grid_index[1].data[i] = row;
      if (++column == job_.width) {
        column = 0;
        ++row;
      }
    }

    for (int axis = 0; axis < 2; ++axis) {  // x, and then y
      const math::YoloAxis<S> decoder(job_, image_size[1 - axis],
                                      axis == 0 ? job_.width : job_.height,
                                      job_.anchor_fractions[anchor_][axis]);
      TileArray centre_logits, log_sizes, low_edges, high_edges;
      read_channel(centre_logits, YoloBoxJob::kX + axis);
      read_channel(log_sizes, YoloBoxJob::kWidth + axis);
      for (int64_t i = 0; i < cells_; i += kStep<S>) {
        const auto edges =
            decoder.edges(load_step(grid_index[axis].data + i), load_step(centre_logits.data + i),
                          load_step(log_sizes.data + i));
        store_step(low_edges.data + i, edges.first);
        store_step(high_edges.data + i, edges.second);
      }
      for (int k = 0; k < confident_count_; ++k) {
        const int cell = confident_cells_[k];
        boxes_[4 * cell + axis] = low_edges.data[cell];
        boxes_[4 * cell + 2 + axis] = high_edges.data[cell];
      }
    }
  }

  // Here each lane takes a class of one confident cell.
  void score_cell_by_cell() const {
    constexpr int64_t kClassesAtOnce = kTileCells;  // as many as a TileArray holds
    const int64_t classes = job_.classes;
    if (confident_count_ < cells_) std::fill_n(scores_, cells_ * classes, S(0));
    TileArray values = {};
    for (int k = 0; k < confident_count_; ++k) {
      const int64_t cell = confident_cells_[k];
      for (int64_t first_class = 0; first_class < classes; first_class += kClassesAtOnce) {
        const int64_t count = min(kClassesAtOnce, classes - first_class);
        const int64_t channel_offset =
            (YoloBoxJob::kFirstClass + first_class) * job_.channel_stride;
        gather(values.data, job_.x, job_.dtype,
               x_offset_ + channel_offset + cell * job_.cell_stride,
               StridedLayout{1, &count, &job_.channel_stride});
        for (int64_t j = 0; j < count; j += kStep<S>) {
          store_step(values.data + j,
                     V(confidence_.data[cell]) * math::sigmoid(load_step(values.data + j)));
        }
        copy_run(scores_ + cell * classes + first_class, values.data, count);
      }
    }
  }

  // Scores a group of as many classes as a vector has lanes, and transposes it into the result.
  __attribute__((flatten)) void score_by_transposing() const {
    const int64_t classes = job_.classes;
    const int64_t group_size = min(classes, kLanes<S>);
    const HeapArray<TileArray> buffer(2 * kLanes<S>);
    for (int64_t next_class = 0; next_class < classes; next_class += group_size) {
      // The last group moves back to stay whole, and so overlaps the one before. It starts in the
      // buffer where the classes that they share already lie, and scores only the rest.
      const int64_t first_class = min(next_class, classes - group_size);
      const int64_t overlap = next_class - first_class;
      TileArray* const group = buffer.data() + (overlap > 0 ? group_size - overlap : 0);
      for (int64_t k = overlap; k < group_size; ++k) score_class(group[k], first_class + k);
      write_transposed(group, first_class, group_size, classes);
    }
  }

  // Every cell's score for one class.
  TPO_INLINE void score_class(TileArray& scores, int64_t label) const {
    constexpr int64_t kPrefetchAhead = 2;  // classes
    read_channel(scores, YoloBoxJob::kFirstClass + label);
    if (label + kPrefetchAhead < job_.classes) {
      prefetch_channel(YoloBoxJob::kFirstClass + label + kPrefetchAhead);
    }
    for (int64_t i = 0; i < cells_; i += kStep<S>) {
      const V confidence = load_step(confidence_.data + i);
      const V score = confidence * math::sigmoid(load_step(scores.data + i));
      store_step(scores.data + i, math::unless(is_dropped(confidence), score));
    }
  }

  // Whole squares are transposed in registers, and what is left is copied one by one.
  TPO_INLINE void write_transposed(const TileArray* group, int64_t first_class, int64_t group_size,
                                   int64_t classes) const {
    constexpr int64_t kArrayStride = sizeof(TileArray) / sizeof(S);
    for (int64_t i = 0; i < cells_; i += kLanes<S>) {
      S* const out = scores_ + i * classes + first_class;
      if (group_size == kLanes<S> && i + kLanes<S> <= cells_) {
        transpose_square(out, classes, group[0].data + i, kArrayStride);
        continue;
      }
      for (int64_t k = 0; k < group_size; ++k) {
        for (int64_t j = 0; j < min(kLanes<S>, cells_ - i); ++j) {
          out[j * classes + k] = group[k].data[i + j];
        }
      }
    }
  }

  const YoloBoxJob& job_;
  const int64_t image_, anchor_;
  const int64_t first_cell_;  // within the plane
  const int64_t cells_;       // in this tile
  const int64_t x_offset_;    // of the tile's first cell, in its plane's first channel
  S* const boxes_;            // this tile's part of the result
  S* const scores_;
  TileArray confidence_;
  int confident_cells_[kTileCells];  // their indices within the tile
  int confident_count_ = 0;
};

template <class S>
void decode_batch(const YoloBoxJob& job) {
  const int64_t tiles_per_plane = ceil_div(job.cells(), kTileCells);
  const int64_t tile_cost = min(job.cells(), kTileCells) * (YoloBoxJob::kFirstClass + job.classes);
  parallel(job.images * job.anchors * tiles_per_plane, tile_cost, [&](int64_t begin, int64_t end) {
    const FlushDenormals flush;
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t plane = tile / tiles_per_plane;
      const int64_t first_cell = tile % tiles_per_plane * kTileCells;
      CellTile<S>(job, plane, first_cell).decode();
    }
  });
}

}  // namespace

template <>
void run(const YoloBoxJob& job, Context&) {
  if (job.dtype == DType::F64) {
    decode_batch<double>(job);
  } else {
    decode_batch<float>(job);
  }
}

}  // namespace tpo::CPU_CAPABILITY
