// roi_align on CUDA. math/roi_align.h defines the samples.
//
// A first kernel describes each box. In the forward, a thread then computes one bin for a group of
// channels. In the backward, a thread computes one pixel for a group of channels, by going through
// the boxes of its image in order. So nothing is atomic, and results are repeatable. Most boxes
// miss a pixel, so a warp first tests 32 at a time against the region that its pixels lie in.
//
// A map is "packed" if its channels come last, and each group moves in aligned 128-bit accesses.
// Neighbouring threads then take neighbouring groups, and otherwise neighbouring bins or pixels.
#include "cuda/common/pack.cuh"
#include "jobs/roi_align.h"

namespace tpo::cuda {
namespace {

// The channels of a thread, which share the work of finding the weights.
constexpr int kGroup = 8;
// A group and a box take more registers than kResidentBlocks allows.
template <class T>
constexpr int kBlocks = kResidentBlocks<T> - 1;

template <class S>
struct Box {
  math::Roi<S> roi;
  int64_t image;
};

// Also checks box_ends. The assert ends the stream's work, so no later kernel sees bad ones.
template <class S>
__global__ void __launch_bounds__(kThreads)
    describe_boxes(const RoiAlignShape shape, Box<S>* boxes) {
  const int64_t index = global_thread();
  if (index < shape.images) {
    const int64_t end = shape.box_ends[index];
    const bool is_last = index == shape.images - 1;
    TPO_DEVICE_CHECK(end >= shape.first_box(index) && (!is_last || end == shape.boxes),
                     "roi_align: boxes_num should hold counts that add up to the boxes");
  }
  if (index >= shape.boxes) return;
  int64_t low = 0;  // a binary search for the first image that ends after this box
  int64_t high = shape.images - 1;
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    if (shape.box_ends[middle] > index) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  const S* coordinates = static_cast<const S*>(shape.coordinates) + 4 * index;
  boxes[index] = {math::Roi<S>::of(coordinates, shape.sampling), low};
}

// What a thread computes: a group of channels at one position of a box or of an image.
struct Place {
  int64_t item;      // the box or the image
  int64_t channel;   // the first of the group
  int channels;      // in the group
  int64_t position;  // the bin or the pixel
  int row, column;   // of that position
};

// Gives each thread its place.
struct Places {
  int64_t threads;
  int64_t channels;
  Divider groups, positions, columns;

  Places(int64_t items, int64_t channels, int rows, int columns)
      : threads(items * ceil_div(channels, kGroup) * rows * columns),
        channels(channels),
        groups(ceil_div(channels, kGroup)),
        positions(int64_t(rows) * columns),
        columns(columns) {}

  template <bool kPacked>
  __device__ __forceinline__ Place of(int64_t thread) const {
    const auto [rest, inner] = (kPacked ? groups : positions)(thread);
    const auto [item, outer] = (kPacked ? positions : groups)(rest);
    const int64_t channel = (kPacked ? inner : outer) * kGroup;
    const int64_t position = kPacked ? outer : inner;
    const auto [row, column] = columns(position);
    const int in_group = kPacked ? kGroup : int(min<int64_t>(channels - channel, kGroup));
    return {item, channel, in_group, position, int(row), int(column)};
  }
};

template <class T>
using Group = Pack<Acc<T>, kGroup>;

// The lanes past `channels` repeat the last.
template <bool kPacked, class T>
__device__ __forceinline__ Group<T> load_group(const T* from, int64_t stride, int channels) {
  Group<T> group;
  if constexpr (kPacked) {
#pragma unroll
    for (int first = 0; first < kGroup; first += kPack<T>) {
      Packed<T> packed;
      packed.load_whole(from + first);
      const auto values = packed.values();
#pragma unroll
      for (int i = 0; i < kPack<T>; ++i) group.v[first + i] = values.v[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      group.v[i] = cast<Acc<T>>(load(from + min(i, channels - 1) * stride));
    }
  }
  return group;
}

template <bool kPacked, class T>
__device__ __forceinline__ void store_group(T* to, int64_t stride, int channels,
                                            const Group<T>& group) {
  if constexpr (kPacked) {
#pragma unroll
    for (int first = 0; first < kGroup; first += kPack<T>) {
      Pack<Acc<T>, kPack<T>> values;
#pragma unroll
      for (int i = 0; i < kPack<T>; ++i) values.v[i] = group.v[first + i];
      Packed<T>(values).store_whole(to + first);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (i < channels) store(to + i * stride, cast<T>(group.v[i]));
    }
  }
}

template <class S>
__device__ __forceinline__ void add_weighted(Pack<S, kGroup>& sum, S weight,
                                             const Pack<S, kGroup>& values) {
#pragma unroll
  for (int i = 0; i < kGroup; ++i) sum.v[i] = math::multiply_add(weight, values.v[i], sum.v[i]);
}

template <class T, bool kPacked>
__global__ void __launch_bounds__(kThreads, kBlocks<T>)
    roi_align_kernel(const RoiAlignJob job, const Places places, const Box<Acc<T>>* boxes) {
  using S = Acc<T>;
  if (global_thread() >= places.threads) return;
  const RoiAlignShape& shape = job.shape;
  const Place place = places.of<kPacked>(global_thread());
  const Box<S> box = boxes[place.item];
  const T* map = static_cast<const T*>(job.x) + shape.map_offset(box.image, place.channel, 0);

  Group<T> sum = splat<kGroup>(box.roi.initial_sum());
  box.roi.down.for_each_tap(place.row, [&](int y, S y_weight) {
    Group<T> row_sum = splat<kGroup>(S(0));
    box.roi.across.for_each_tap(place.column, [&](int x, S x_weight) {
      const T* pixel = map + (int64_t(y) * shape.sampling.width + x) * shape.pixel_stride();
      add_weighted(row_sum, x_weight,
                   load_group<kPacked>(pixel, shape.channel_stride(), place.channels));
    });
    add_weighted(sum, y_weight, row_sum);
  });
  const int64_t offset = shape.pooled_offset(place.item, place.channel, place.position);
  store_group<false>(static_cast<T*>(job.out) + offset, shape.bins(), place.channels, sum);
}

// A rectangle of pixels, with its last row and column.
struct Region {
  int top, bottom;
  int left, right;

  // Holds the pixels of all threads from the one at `first` to the one at `last`.
  template <bool kPacked>
  static __device__ __forceinline__ Region between(const Place& first, const Place& last,
                                                   const math::RoiSampling& sampling) {
    const bool starts_over = first.item != last.item || (!kPacked && first.channel != last.channel);
    if (starts_over) return {0, sampling.height - 1, 0, sampling.width - 1};
    if (first.row != last.row) return {first.row, last.row, 0, sampling.width - 1};
    return {first.row, last.row, first.column, last.column};
  }

  template <class S>
  __device__ __forceinline__ bool may_be_read_by(const math::Roi<S>& roi,
                                                 const math::RoiSampling& sampling) const {
    return roi.down.may_read(0, sampling.rows, top, bottom) &&
           roi.across.may_read(0, sampling.columns, left, right);
  }
};

// Adds what one box gives to the gradient of a thread's pixel. `grads` is at the box's first bin.
template <class T>
__device__ __forceinline__ void add_box(Group<T>& sum, const math::Roi<Acc<T>> roi, const T* grads,
                                        const Place& place, const RoiAlignShape& shape) {
  using S = Acc<T>;
  const int columns = shape.sampling.columns;
  const Region pixel{place.row, place.row, place.column, place.column};
  if (!pixel.may_be_read_by(roi, shape.sampling)) return;
  for (int row = 0; row < shape.sampling.rows; ++row) {
    const S y_weight = roi.down.weight(row, place.row);
    if (y_weight == 0) continue;
    for (int column = 0; column < columns; ++column) {
      const S x_weight = roi.across.weight(column, place.column);
      if (x_weight == 0) continue;
      const T* grad = grads + int64_t(row) * columns + column;
      add_weighted(sum, y_weight * x_weight, load_group<false>(grad, shape.bins(), place.channels));
    }
  }
}

template <class T, bool kPacked>
__global__ void __launch_bounds__(kThreads, kBlocks<T>)
    roi_align_grad_kernel(const RoiAlignGradJob job, const Places places,
                          const Box<Acc<T>>* boxes) {
  const RoiAlignShape& shape = job.shape;
  const int lane = threadIdx.x & (kWarp - 1);
  const int64_t warp_start = global_thread() - lane;
  if (warp_start >= places.threads) return;
  // Spare lanes repeat the last thread, because a ballot needs the whole warp.
  const Place place = places.of<kPacked>(min(global_thread(), places.threads - 1));
  const Place first = places.of<kPacked>(warp_start);
  const Place last = places.of<kPacked>(min(warp_start + kWarp, places.threads) - 1);
  const Region region = Region::between<kPacked>(first, last, shape.sampling);

  Group<T> sum = splat<kGroup>(Acc<T>(0));
  const int64_t end = shape.box_ends[last.item];
  for (int64_t chunk = shape.first_box(first.item); chunk < end; chunk += kWarp) {
    const bool is_near =
        chunk + lane < end && region.may_be_read_by(boxes[chunk + lane].roi, shape.sampling);
    for (unsigned near = __ballot_sync(kWholeWarp, is_near); near != 0; near &= near - 1) {
      const int64_t box = chunk + lowest_lane(near);
      if (boxes[box].image != place.item) continue;
      const T* grads = static_cast<const T*>(job.grad) + shape.pooled_offset(box, place.channel, 0);
      add_box(sum, boxes[box].roi, grads, place, shape);
    }
  }
  if (global_thread() >= places.threads) return;
  // Packed groups lie in the order of their threads. Spelled so, nvcc sees that they are aligned.
  const int64_t offset = kPacked ? global_thread() * kGroup
                                 : shape.map_offset(place.item, place.channel, place.position);
  store_group<kPacked>(static_cast<T*>(job.grad_x) + offset, shape.channel_stride(), place.channels,
                       sum);
}

template <class S>
const Box<S>* describe(const RoiAlignShape& shape, Context& context) {
  Box<S>* boxes = context.scratch_for<Box<S>>(shape.boxes);
  launch_over(describe_boxes<S>, max(shape.boxes, shape.images), context, shape, boxes);
  return boxes;
}

template <class T>
bool is_packed(const RoiAlignShape& shape, const void* map) {
  return shape.channels_last && shape.channels % kGroup == 0 &&
         is_aligned<kPack<T>>(static_cast<const T*>(map));
}

}  // namespace

template <>
void run(const RoiAlignJob& job, Context& context) {
  const RoiAlignShape& shape = job.shape;
  const Places places(shape.boxes, shape.channels, shape.sampling.rows, shape.sampling.columns);
  Types::visit_floating(shape.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto kernel =
        is_packed<T>(shape, job.x) ? roi_align_kernel<T, true> : roi_align_kernel<T, false>;
    launch_over(kernel, places.threads, context, job, places, describe<Acc<T>>(shape, context));
  });
}

template <>
void run(const RoiAlignGradJob& job, Context& context) {
  const RoiAlignShape& shape = job.shape;
  const Places places(shape.images, shape.channels, shape.sampling.height, shape.sampling.width);
  Types::visit_floating(shape.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto kernel = is_packed<T>(shape, job.grad_x) ? roi_align_grad_kernel<T, true>
                                                        : roi_align_grad_kernel<T, false>;
    launch_over(kernel, places.threads, context, job, places, describe<Acc<T>>(shape, context));
  });
}

}  // namespace tpo::cuda
