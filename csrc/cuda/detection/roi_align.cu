// roi_align on CUDA. math/roi_align.h defines the samples.
//
// A thread computes one bin of one box, for a group of channels.
//
// A map is "packed" if its channels come last, and each group moves in aligned 128-bit accesses.
// Neighbouring threads then take neighbouring groups, and otherwise neighbouring bins.
#include "cuda/detection/roi_boxes.cuh"

namespace tpo::cuda {
namespace {

// The channels of a thread, which share the work of finding the weights.
constexpr int kGroup = 8;
// A group and a box take more registers than kResidentBlocks allows.
template <class T>
constexpr int kBlocks = kResidentBlocks<T> - 1;

// What a thread computes: a group of channels of one bin.
struct Place {
  int64_t box;
  int64_t channel;  // the first of the group
  int channels;     // in the group
  int64_t bin;
  int row, column;  // of that bin
};

// Gives each thread its place.
struct Places {
  int64_t threads;
  int64_t channels;
  Divider groups, bins, columns;

  explicit Places(const RoiAlignShape& shape)
      : threads(shape.boxes * ceil_div(shape.channels, kGroup) * shape.bins()),
        channels(shape.channels),
        groups(ceil_div(shape.channels, kGroup)),
        bins(shape.bins()),
        columns(shape.sampling.columns) {}

  template <bool kPacked>
  __device__ __forceinline__ Place of(int64_t thread) const {
    const auto [rest, inner] = (kPacked ? groups : bins)(thread);
    const auto [box, outer] = (kPacked ? bins : groups)(rest);
    const int64_t channel = (kPacked ? inner : outer) * kGroup;
    const int64_t bin = kPacked ? outer : inner;
    const auto [row, column] = columns(bin);
    const int in_group = kPacked ? kGroup : int(min<int64_t>(channels - channel, kGroup));
    return {box, channel, in_group, bin, int(row), int(column)};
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

template <class T, bool kPacked>
__global__ void __launch_bounds__(kThreads, kBlocks<T>)
    roi_align_kernel(const RoiAlignJob job, const Places places, const Box<Acc<T>>* boxes) {
  using S = Acc<T>;
  if (global_thread() >= places.threads) return;
  const RoiAlignShape& shape = job.shape;
  const Place place = places.of<kPacked>(global_thread());
  const Box<S> box = boxes[place.box];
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
  T* out = static_cast<T*>(job.out) + shape.pooled_offset(place.box, place.channel, place.bin);
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    if (i < place.channels) store(out + i * shape.bins(), cast<T>(sum.v[i]));
  }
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
  const Places places(shape);
  Types::visit_floating(shape.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto kernel =
        is_packed<T>(shape, job.x) ? roi_align_kernel<T, true> : roi_align_kernel<T, false>;
    launch_over(kernel, places.threads, context, job, places, describe<Acc<T>>(shape, context));
  });
}

}  // namespace tpo::cuda
