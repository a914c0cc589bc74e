// roi_align on the CPU, with one channel in each lane. math/roi_align.h defines the samples.
//
// A task is a step of channels of one image. It works on a plane: a copy of those channels with a
// Step for each pixel, in the type to compute in. So one loop serves every dtype and both memory
// formats. The forward fills the parts of the plane that its boxes read, and pools each box from
// there. The backward adds each box's gradient to the plane, and then copies the plane out.
//
// A task takes its boxes in order and shares no output, so threads do not affect the result.
#include "jobs/roi_align.h"

#include <memory>
#include <span>
#include <vector>

#include "cpu/common/convert.h"
#include "cpu/common/transpose.h"

namespace tpo::CPU_CAPABILITY {
namespace {

// The positions, which are pixels or bins, that are copied at a time.
constexpr int64_t kRun = 128;

// A step of channels at one position. An array of these has no gaps, also where, as on Arm, a step
// is shorter than a cache line.
template <class S>
struct alignas(min<size_t>(kCacheLine, kStep<S> * sizeof(S))) Channels {
  S values[kStep<S>];

  TPO_INLINE Step<S> load() const { return load_step(values); }
  TPO_INLINE void store(const Step<S>& step) { store_step(values, step); }
};

// Where a tensor holds a step of channels, or the fewer that are left.
struct Slice {
  int64_t offset;
  int64_t channels;
  int64_t positions;
  int64_t channel_stride;
  int64_t position_stride;  // 1, or else channel_stride is
};

// Copies one run of positions between a tensor and an array of Channels, which must be padded to
// whole runs. The lanes past a slice's channels hold values that are never stored.
template <class S>
class RunCopier {
 public:
  explicit RunCopier(DType dtype) : dtype_(dtype), lines_(kStep<S> * kRun) {}

  __attribute__((noinline)) void read(Channels<S>* array, const void* tensor, const Slice& slice,
                                      int64_t first) {
    const int64_t count = min(kRun, slice.positions - first);
    Channels<S>* const run = array + first;
    Types::visit_floating(dtype_, [&](auto type) {
      using T = typename decltype(type)::type;
      if constexpr (std::is_same_v<Acc<T>, S>) {
        const T* from =
            static_cast<const T*>(tensor) + slice.offset + first * slice.position_stride;
        if (slice.position_stride == 1) {
          for (int64_t c = 0; c < slice.channels; ++c) {
            convert(&lines_[c * kRun], from + c * slice.channel_stride, count);
          }
          return transpose(run->values, kStep<S>, lines_.data(), kRun, kStep<S>, count);
        }
        for (int64_t i = 0; i < count; ++i, from += slice.position_stride) {
          run[i].store(slice.channels == kStep<S> ? load_step(from)
                                                  : load_part(from, slice.channels));
        }
      }
    });
  }

  __attribute__((noinline)) void write(void* tensor, const Slice& slice, const Channels<S>* array,
                                       int64_t first) {
    const int64_t count = min(kRun, slice.positions - first);
    const Channels<S>* const run = array + first;
    Types::visit_floating(dtype_, [&](auto type) {
      using T = typename decltype(type)::type;
      if constexpr (std::is_same_v<Acc<T>, S>) {
        T* to = static_cast<T*>(tensor) + slice.offset + first * slice.position_stride;
        if (slice.position_stride == 1) {
          transpose(lines_.data(), kRun, run->values, kStep<S>, count, kStep<S>);
          for (int64_t c = 0; c < slice.channels; ++c) {
            convert(to + c * slice.channel_stride, &lines_[c * kRun], count);
          }
          return;
        }
        for (int64_t i = 0; i < count; ++i) {
          convert(to + i * slice.position_stride, run[i].values, slice.channels);
        }
      }
    });
  }

 private:
  // Rows and columns are those of `from`, and are rounded up to whole vectors.
  __attribute__((noinline, flatten)) static void transpose(S* to, int64_t to_pitch, const S* from,
                                                           int64_t from_pitch, int64_t rows,
                                                           int64_t columns) {
    for (int64_t r = 0; r < rows; r += kLanes<S>) {
      for (int64_t c = 0; c < columns; c += kLanes<S>) {
        transpose_square(to + c * to_pitch + r, to_pitch, from + r * from_pitch + c, from_pitch);
      }
    }
  }

  const DType dtype_;
  std::vector<S> lines_;  // a run of each channel
};

// For one axis of a box, the cells that each bin reads, each with the sum of its weights.
template <class S>
class AxisTaps {
 public:
  struct Tap {
    int cell;
    S weight;
  };

  void fill(const math::RoiAxis<S>& axis, int bins) {
    taps_.clear();
    starts_.assign(1, 0);
    for (int bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(bin, [&](int cell, S weight) { add(cell, weight); });
      starts_.push_back(taps_.size());
    }
  }

  std::span<const Tap> of_bin(int bin) const {
    return {taps_.data() + starts_[bin], taps_.data() + starts_[bin + 1]};
  }

  std::span<const Tap> all() const { return taps_; }

 private:
  // Samples come in order, so a cell that the bin reads again is among its last few.
  void add(int cell, S weight) {
    constexpr size_t kRecent = 3;
    const size_t recent = min(taps_.size() - starts_.back(), kRecent);
    for (Tap& tap : std::span(taps_).last(recent)) {
      if (tap.cell != cell) continue;
      tap.weight += weight;
      return;
    }
    taps_.push_back({cell, weight});
  }

  std::vector<Tap> taps_;
  std::vector<size_t> starts_;  // of each bin's taps, and then their end
};

// One thread's buffers, and the work of a task.
template <class S>
class Worker {
 public:
  explicit Worker(const RoiAlignShape& shape)
      : shape_(shape),
        copier_(shape.dtype),
        is_read_(ceil_div(shape.pixels(), kRun)),
        plane_(new Channels<S>[round_up(shape.pixels(), kRun)]),
        bins_(shape.boxes > 0 ? round_up(shape.bins(), kRun) : 0) {}

  void work(const RoiAlignJob& job, int64_t image, int64_t channel) {
    std::fill(is_read_.begin(), is_read_.end(), false);
    for (int64_t box = shape_.first_box(image); box < shape_.box_ends[image]; ++box) {
      const math::Roi<S> roi = find_taps(box);
      read_under_taps(job.x, map_slice(image, channel));
      pool(roi.initial_sum());
      for (int64_t bin = 0; bin < shape_.bins(); bin += kRun) {
        copier_.write(job.out, pooled_slice(box, channel), bins_.data(), bin);
      }
    }
  }

  void work(const RoiAlignGradJob& job, int64_t image, int64_t channel) {
    std::fill_n(plane_.get(), round_up(shape_.pixels(), kRun), Channels<S>{});
    for (int64_t box = shape_.first_box(image); box < shape_.box_ends[image]; ++box) {
      find_taps(box);
      for (int64_t bin = 0; bin < shape_.bins(); bin += kRun) {
        copier_.read(bins_.data(), job.grad, pooled_slice(box, channel), bin);
      }
      spread();
    }
    for (int64_t pixel = 0; pixel < shape_.pixels(); pixel += kRun) {
      copier_.write(job.grad_x, map_slice(image, channel), plane_.get(), pixel);
    }
  }

 private:
  Slice map_slice(int64_t image, int64_t channel) const {
    return {.offset = shape_.map_offset(image, channel, 0),
            .channels = min(kStep<S>, shape_.channels - channel),
            .positions = shape_.pixels(),
            .channel_stride = shape_.channel_stride(),
            .position_stride = shape_.pixel_stride()};
  }

  Slice pooled_slice(int64_t box, int64_t channel) const {
    return {.offset = shape_.pooled_offset(box, channel, 0),
            .channels = min(kStep<S>, shape_.channels - channel),
            .positions = shape_.bins(),
            .channel_stride = shape_.bins(),
            .position_stride = 1};
  }

  math::Roi<S> find_taps(int64_t box) {
    const S* coordinates = static_cast<const S*>(shape_.coordinates) + 4 * box;
    const auto roi = math::Roi<S>::of(coordinates, shape_.sampling);
    down_.fill(roi.down, shape_.sampling.rows);
    across_.fill(roi.across, shape_.sampling.columns);
    allow_interruption((shape_.bins() + down_.all().size() * across_.all().size()) * kStep<S>);
    return roi;
  }

  int64_t row_start(int y) const { return int64_t(y) * shape_.sampling.width; }

  // Copies the runs that this box reads, unless an earlier one has.
  void read_under_taps(const void* x, const Slice& slice) {
    if (across_.all().empty()) return;
    int left = shape_.sampling.width;
    int right = 0;
    for (const auto& tap : across_.all()) {
      left = min(left, tap.cell);
      right = max(right, tap.cell);
    }
    for (const auto& tap : down_.all()) {
      const int64_t start = row_start(tap.cell);
      for (int64_t run = (start + left) / kRun; run <= (start + right) / kRun; ++run) {
        if (is_read_[run]) continue;
        copier_.read(plane_.get(), x, slice, run * kRun);
        is_read_[run] = true;
      }
    }
  }

  void pool(S initial_sum) {
    Channels<S>* bin = bins_.data();
    for (int row = 0; row < shape_.sampling.rows; ++row) {
      const auto ys = down_.of_bin(row);
      for (int column = 0; column < shape_.sampling.columns; ++column, ++bin) {
        const auto xs = across_.of_bin(column);
        Step<S> sum(initial_sum);
        for (const auto& y : ys) {
          const Channels<S>* pixels = plane_.get() + row_start(y.cell);
          Step<S> row_sum(0);
          for (const auto& x : xs) {
            row_sum = fmadd(Step<S>(x.weight), pixels[x.cell].load(), row_sum);
          }
          sum = fmadd(Step<S>(y.weight), row_sum, sum);
        }
        bin->store(sum);
      }
    }
  }

  // The transpose of pool().
  void spread() {
    const Channels<S>* bin = bins_.data();
    for (int row = 0; row < shape_.sampling.rows; ++row) {
      const auto ys = down_.of_bin(row);
      for (int column = 0; column < shape_.sampling.columns; ++column, ++bin) {
        const auto xs = across_.of_bin(column);
        const Step<S> grad = bin->load();
        for (const auto& y : ys) {
          Channels<S>* pixels = plane_.get() + row_start(y.cell);
          const Step<S> row_grad = Step<S>(y.weight) * grad;
          for (const auto& x : xs) {
            Channels<S>& pixel = pixels[x.cell];
            pixel.store(fmadd(Step<S>(x.weight), row_grad, pixel.load()));
          }
        }
      }
    }
  }

  const RoiAlignShape& shape_;
  RunCopier<S> copier_;
  AxisTaps<S> down_;
  AxisTaps<S> across_;
  std::vector<char> is_read_;  // for each run of the plane
  // Not cleared, so that the forward touches no more of it than it reads.
  std::unique_ptr<Channels<S>[]> plane_;
  std::vector<Channels<S>> bins_;  // of one box
};

template <class S, class Job>
void run_tasks(const Job& job) {
  const RoiAlignShape& shape = job.shape;
  const int64_t steps = ceil_div(shape.channels, kStep<S>);
  const int64_t positions = shape.pixels() + ceil_div(shape.boxes, shape.images) * shape.bins();
  parallel(steps * shape.images, positions * kStep<S>, [&](int64_t begin, int64_t end) {
    Worker<S> worker(shape);
    // Images alternate, since they may have very different numbers of boxes.
    for (int64_t task = begin; task < end; ++task) {
      worker.work(job, task % shape.images, task / shape.images * kStep<S>);
    }
  });
}

template <class Job>
void run_in_compute_type(const Job& job) {
  if (job.shape.dtype == DType::F64) return run_tasks<double>(job);
  run_tasks<float>(job);
}

}  // namespace

template <>
void run(const RoiAlignJob& job, Context&) {
  run_in_compute_type(job);
}

template <>
void run(const RoiAlignGradJob& job, Context&) {
  run_in_compute_type(job);
}

}  // namespace tpo::CPU_CAPABILITY
