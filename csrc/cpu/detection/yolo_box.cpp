// Decodes a tile of one plane's cells at a time. The classes are channels in x and rows in the
// result, so a tile is either transposed whole, or its few confident cells are read one by one.
#include "math/yolo_box.h"

#include "cpu/common/convert.h"
#include "cpu/common/elementary.h"
#include "cpu/common/lane_bits.h"
#include "cpu/common/transpose.h"

namespace tpo::CPU_CAPABILITY {
namespace {

constexpr int64_t kCells = 256;

template <class S>
class CellTile {
  using V = Step<S>;
  struct alignas(64) Line {
    S data[kCells + kLanes<S>];  // the excess is for fill_padded
  };

 public:
  CellTile(const YoloBoxJob& job, int64_t plane, int64_t first)
      : job_(job),
        image_(plane / job.anchors),
        anchor_(plane % job.anchors),
        first_(first),
        count_(min(kCells, job.cells() - first)),
        offset_(job.plane(image_, anchor_) + first * job.cell_stride),
        boxes_(static_cast<S*>(job.boxes) + (plane * job.cells() + first) * 4),
        scores_(static_cast<S*>(job.scores) + (plane * job.cells() + first) * job.classes) {}

  void decode() {
    find_confident_cells();
    write_boxes();
    // Reading one cell of a channel costs a cache line, as sixteen do.
    const bool few = 12 * confident_count_ <= count_;
    few || (job_.channel_stride == 1 && job_.classes >= kStep<S>) ? score_cell_by_cell()
                                                                  : score_by_transposing();
  }

 private:
  void read_at(Line& line, int64_t offset) const {
    gather(line.data, job_.x, job_.dtype, offset, StridedLayout{1, &count_, &job_.cell_stride});
    std::fill(line.data + count_, line.data + round_up(count_, kStep<S>), S(0));
  }

  void read(Line& line, int64_t channel) const {
    read_at(line, offset_ + channel * job_.channel_stride);
  }

  // A tile's part of a channel is too short for the processor to notice that it is being read.
  void prefetch_channel(int64_t channel) const {
    const int64_t item = job_.dtype == DType::F16 || job_.dtype == DType::BF16 ? 2 : sizeof(S);
    if (job_.cell_stride != 1) return;
    prefetch(job_.x, (offset_ + channel * job_.channel_stride) * item, count_ * item);
  }

  TPO_INLINE V is_dropped(const V& confidence) const { return confidence < V(job_.threshold); }

  void find_confident_cells() {
    Line iou;
    read(confidence_, job_.kObjectness);
    if (job_.iou_aware) read_at(iou, job_.iou_plane(image_, anchor_) + first_ * job_.cell_stride);
    for (int64_t i = 0; i < count_; i += kStep<S>) {
      const V x = load_step(confidence_.data + i);
      const V confidence = job_.iou_aware ? math::iou_aware_confidence(x, load_step(iou.data + i),
                                                                       V(job_.iou_factor))
                                          : math::sigmoid(x);
      store_step(confidence_.data + i, confidence);
      const V stays = math::unless(is_dropped(confidence), lane_numbers<S>() < V(count_ - i));
      for_each_bit(lane_bits(stays), [&](int lane) { confident_[confident_count_++] = i + lane; });
    }
  }

  void write_boxes() const {
    std::fill_n(boxes_, 4 * count_, S(0));
    if (confident_count_ == 0) return;
    S pixels[2 + kLanes<S>];
    gather(pixels, job_.image_sizes, job_.size_dtype, 2 * image_, 2);
    Line cell[2] = {}, low, high;
    for (int64_t i = 0, row = first_ / job_.width, column = first_ % job_.width; i < count_; ++i) {
      cell[0].data[i] = column, cell[1].data[i] = row;
      if (++column == job_.width) column = 0, ++row;
    }
    for (int axis = 0; axis < 2; ++axis) {
      const math::YoloAxis<S> along(job_, pixels[1 - axis], axis ? job_.height : job_.width,
                                    job_.anchor_shares[anchor_][axis]);
      read(low, job_.kX + axis), read(high, job_.kWidth + axis);
      for (int64_t i = 0; i < count_; i += kStep<S>) {
        const auto edges = along.edges(load_step(cell[axis].data + i), load_step(low.data + i),
                                       load_step(high.data + i));
        store_step(low.data + i, edges.first), store_step(high.data + i, edges.second);
      }
      for (int k = 0; k < confident_count_; ++k) {
        const int i = confident_[k];
        boxes_[4 * i + axis] = low.data[i], boxes_[4 * i + 2 + axis] = high.data[i];
      }
    }
  }

  void score_cell_by_cell() const {
    const int64_t classes = job_.classes;
    if (confident_count_ < count_) std::fill_n(scores_, count_ * classes, S(0));
    Line line = {};
    for (int k = 0; k < confident_count_; ++k) {
      const int64_t i = confident_[k];
      for (int64_t c = 0; c < classes; c += kCells) {
        const int64_t n = min(kCells, classes - c);
        const int64_t channel = (job_.kFirstClass + c) * job_.channel_stride;
        gather(line.data, job_.x, job_.dtype, offset_ + channel + i * job_.cell_stride,
               StridedLayout{1, &n, &job_.channel_stride});
        for (int64_t j = 0; j < n; j += kStep<S>) {
          store_step(line.data + j,
                     V(confidence_.data[i]) * math::sigmoid(load_step(line.data + j)));
        }
        copy_run(scores_ + i * classes + c, line.data, n);
      }
    }
  }

  __attribute__((flatten)) void score_by_transposing() const {
    constexpr int64_t kPitch = sizeof(Line) / sizeof(S);
    const int64_t classes = job_.classes, width = min(classes, kLanes<S>);
    Line buffer[2 * kLanes<S>];
    for (int64_t next = 0; next < classes; next += width) {
      // The last group overlaps the one before, and starts with the lines that that one left.
      const int64_t c = min(next, classes - width), reused = next - c;
      Line* const lines = buffer + (reused ? width - reused : 0);
      for (int64_t k = reused; k < width; ++k) {
        read(lines[k], job_.kFirstClass + c + k);
        if (c + k + 2 < classes) prefetch_channel(job_.kFirstClass + c + k + 2);
        for (int64_t i = 0; i < count_; i += kStep<S>) {
          const V confidence = load_step(confidence_.data + i);
          const V score = confidence * math::sigmoid(load_step(lines[k].data + i));
          store_step(lines[k].data + i, math::unless(is_dropped(confidence), score));
        }
      }
      for (int64_t i = 0; i < count_; i += kLanes<S>) {
        S* const to = scores_ + i * classes + c;
        if (width == kLanes<S> && i + kLanes<S> <= count_) {
          transpose_square(to, classes, lines[0].data + i, kPitch);
          continue;
        }
        for (int64_t k = 0; k < width; ++k) {
          for (int64_t j = 0; j < min(kLanes<S>, count_ - i); ++j) {
            to[j * classes + k] = lines[k].data[i + j];
          }
        }
      }
    }
  }

  const YoloBoxJob& job_;
  const int64_t image_, anchor_, first_, count_, offset_;
  S *const boxes_, *const scores_;
  Line confidence_;
  int confident_[kCells], confident_count_ = 0;
};

template <class S>
void decode(const YoloBoxJob& job) {
  const int64_t tiles = ceil_div(job.cells(), kCells);
  const int64_t cost = min(job.cells(), kCells) * (job.kFirstClass + job.classes);
  parallel(job.images * job.anchors * tiles, cost, [&](int64_t begin, int64_t end) {
    for (int64_t t = begin; t < end; ++t) CellTile<S>(job, t / tiles, t % tiles * kCells).decode();
  });
}

}  // namespace

template <>
void run(const YoloBoxJob& job, Context&) {
  job.dtype == DType::F64 ? decode<double>(job) : decode<float>(job);
}

}  // namespace tpo::CPU_CAPABILITY
