// The gradient of roi_align on CUDA. math/roi_align.h defines the samples.
//
// A warp computes a tile of pixels, with one channel in each lane, by going through the boxes of
// its image in order. So nothing is atomic, and results are repeatable. Most boxes miss a tile, so
// the warp first tests 32 at a time against it.
//
// Finding a weight costs far more than using it, and all channels have the same weights. So each
// lane finds one, and passes it to the others by a shuffle.
#include "cuda/detection/roi_boxes.cuh"

namespace tpo::cuda {
namespace {

constexpr int kTileRows = 4;
constexpr int kTileColumns = 8;
// A tile and a box take more registers than kResidentBlocks allows.
template <class T>
constexpr int kBlocks = kResidentBlocks<T> - 1;

template <class S>
using TileRow = Pack<S, kTileColumns>;
template <class S>
using TileSums = Pack<TileRow<S>, kTileRows>;

__device__ __forceinline__ int lane() {
  return threadIdx.x & (kWarp - 1);
}

struct Tile {
  int64_t image;
  int64_t first_channel;
  int top, left;
};

// Gives each warp its tile.
struct Tiles {
  Divider channel_groups, across, down;
  int64_t warps;

  explicit Tiles(const RoiAlignShape& shape)
      : channel_groups(ceil_div(shape.channels, kWarp)),
        across(ceil_div(shape.sampling.width, kTileColumns)),
        down(ceil_div(shape.sampling.height, kTileRows)),
        warps(shape.images * down.size * across.size * channel_groups.size) {}

  __device__ __forceinline__ Tile of(int64_t warp) const {
    const auto [tile, group] = channel_groups(warp);
    const auto [strip, column] = across(tile);
    const auto [image, row] = down(strip);
    return {image, group * kWarp, int(row) * kTileRows, int(column) * kTileColumns};
  }
};

// Along one axis, the weights of a few consecutive bins for the kCells cells of a tile. Bins and
// cells are counted from the first of those. The whole warp must use it together.
template <class S, int kCells>
class Weights {
 public:
  static constexpr int kBins = kWarp / kCells;

  __device__ __forceinline__ Weights(const math::RoiAxis<S>& axis, int first_bin, int bins,
                                     int first_cell) {
    const int bin = first_bin + lane() / kCells;
    of_lane_ = bin < bins ? axis.weight(bin, first_cell + lane() % kCells) : S(0);
    nonzero_lanes_ = __ballot_sync(kWholeWarp, of_lane_ != 0);
  }

  // False only if all such weights would be 0.
  static __device__ __forceinline__ bool may_exist(const math::RoiAxis<S>& axis, int first_bin,
                                                   int bins, int first_cell) {
    const int end_bin = min(first_bin + kBins, bins);
    return axis.may_read(first_bin, end_bin, first_cell, first_cell + kCells - 1);
  }

  __device__ __forceinline__ bool reads_tile(int bin) const {
    constexpr unsigned kLanesOfBin = (1u << kCells) - 1;
    return (nonzero_lanes_ >> (bin * kCells)) & kLanesOfBin;
  }

  __device__ __forceinline__ S of(int bin, int cell) const {
    return __shfl_sync(kWholeWarp, of_lane_, bin * kCells + cell);
  }

 private:
  S of_lane_;
  unsigned nonzero_lanes_;
};

template <class S>
using RowWeights = Weights<S, kTileRows>;
template <class S>
using ColumnWeights = Weights<S, kTileColumns>;

// Leaves out a weight of 0, so that a NaN reaches only the pixels that its bin read.
template <class S>
__device__ __forceinline__ void add_weighted(S& sum, S weight, S value) {
  if (weight != 0) sum = math::multiply_add(weight, value, sum);
}

// Spreads the gradients of a few bins of one row over the columns of the tile.
template <class T>
__device__ __forceinline__ TileRow<Acc<T>> spread_across(const T* grads,
                                                         const ColumnWeights<Acc<T>>& weights) {
  using S = Acc<T>;
  constexpr int kBins = ColumnWeights<S>::kBins;
  Pack<T, kBins> of_bins = {};  // all loads start before any is used
#pragma unroll
  for (int bin = 0; bin < kBins; ++bin) {
    if (weights.reads_tile(bin)) of_bins.v[bin] = load(grads + bin);
  }
  TileRow<S> spread = {};
#pragma unroll
  for (int bin = 0; bin < kBins; ++bin) {
    if (!weights.reads_tile(bin)) continue;
    const S grad = cast<S>(of_bins.v[bin]);
#pragma unroll
    for (int x = 0; x < kTileColumns; ++x) add_weighted(spread.v[x], weights.of(bin, x), grad);
  }
  return spread;
}

template <class S>
__device__ __forceinline__ void spread_down(TileSums<S>& sums, const TileRow<S>& values,
                                            const RowWeights<S>& weights, int bin) {
#pragma unroll
  for (int y = 0; y < kTileRows; ++y) {
    const S weight = weights.of(bin, y);
#pragma unroll
    for (int x = 0; x < kTileColumns; ++x) add_weighted(sums.v[y].v[x], weight, values.v[x]);
  }
}

// Adds what one box gives to the tile. `grads` is at the box's first bin, in this lane's channel.
template <class T>
__device__ __forceinline__ void add_box(TileSums<Acc<T>>& sums, const math::Roi<Acc<T>>& roi,
                                        const T* grads, const Tile& tile,
                                        const math::RoiSampling& sampling) {
  using Down = RowWeights<Acc<T>>;
  using Across = ColumnWeights<Acc<T>>;
  const int rows = sampling.rows;
  const int columns = sampling.columns;
  for (int first_row = 0; first_row < rows; first_row += Down::kBins) {
    if (!Down::may_exist(roi.down, first_row, rows, tile.top)) continue;
    const Down down(roi.down, first_row, rows, tile.top);
    for (int first_column = 0; first_column < columns; first_column += Across::kBins) {
      if (!Across::may_exist(roi.across, first_column, columns, tile.left)) continue;
      const Across across(roi.across, first_column, columns, tile.left);
#pragma unroll 1
      for (int row = 0; row < Down::kBins; ++row) {
        if (!down.reads_tile(row)) continue;
        const T* row_grads = grads + int64_t(first_row + row) * columns + first_column;
        spread_down(sums, spread_across(row_grads, across), down, row);
      }
    }
  }
}

template <class S>
__device__ __forceinline__ bool may_read(const math::Roi<S>& roi, const Tile& tile,
                                         const math::RoiSampling& sampling) {
  return roi.down.may_read(0, sampling.rows, tile.top, tile.top + kTileRows - 1) &&
         roi.across.may_read(0, sampling.columns, tile.left, tile.left + kTileColumns - 1);
}

// Stores the first `count` values of a row, `stride` apart.
template <class T>
__device__ __forceinline__ void store_row(T* to, int64_t stride, int count,
                                          const TileRow<Acc<T>>& row) {
  if (stride != 1) {
#pragma unroll
    for (int x = 0; x < kTileColumns; ++x) {
      if (x < count) store(to + x * stride, cast<T>(row.v[x]));
    }
    return;
  }
#pragma unroll
  for (int first = 0; first < kTileColumns; first += kPack<T>) {
    Pack<Acc<T>, kPack<T>> values;
#pragma unroll
    for (int i = 0; i < kPack<T>; ++i) values.v[i] = row.v[first + i];
    Packed<T>(values).store_some(to + first, min(count - first, kPack<T>));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kBlocks<T>)
    roi_align_grad_kernel(const RoiAlignGradJob job, const Tiles tiles, const Box<Acc<T>>* boxes) {
  const RoiAlignShape& shape = job.shape;
  const math::RoiSampling& sampling = shape.sampling;
  const int64_t warp = global_thread() >> kWarpBits;
  if (warp >= tiles.warps) return;
  const Tile tile = tiles.of(warp);
  // Spare lanes repeat the last channel, because the weights need the whole warp.
  const int64_t channel = min(tile.first_channel + lane(), shape.channels - 1);

  TileSums<Acc<T>> sums = {};
  const int64_t end = shape.box_ends[tile.image];
  for (int64_t chunk = shape.first_box(tile.image); chunk < end; chunk += kWarp) {
    const int64_t tested = chunk + lane();
    const bool is_near = tested < end && may_read(boxes[tested].roi, tile, sampling);
    for (unsigned near = __ballot_sync(kWholeWarp, is_near); near != 0; near &= near - 1) {
      const int64_t box = chunk + lowest_lane(near);
      const math::Roi<Acc<T>> roi = boxes[box].roi;
      const T* grads = static_cast<const T*>(job.grad) + shape.pooled_offset(box, channel, 0);
      add_box(sums, roi, grads, tile, sampling);
    }
  }

  if (tile.first_channel + lane() >= shape.channels) return;
  const int columns_on_map = min(sampling.width - tile.left, kTileColumns);
#pragma unroll
  for (int y = 0; y < kTileRows; ++y) {
    if (tile.top + y >= sampling.height) continue;
    const int64_t pixel = int64_t(tile.top + y) * sampling.width + tile.left;
    T* row = static_cast<T*>(job.grad_x) + shape.map_offset(tile.image, channel, pixel);
    store_row(row, shape.pixel_stride(), columns_on_map, sums.v[y]);
  }
}

}  // namespace

template <>
void run(const RoiAlignGradJob& job, Context& context) {
  const Tiles tiles(job.shape);
  Types::visit_floating(job.shape.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const Box<Acc<T>>* boxes = describe<Acc<T>>(job.shape, context);
    launch_over(roi_align_grad_kernel<T>, tiles.warps * kWarp, context, job, tiles, boxes);
  });
}

}  // namespace tpo::cuda
