// A block takes a run of cells. Their classes are read along the cells, turned in shared memory,
// and written along the classes. The classes of a cell under the threshold are never read.
#include "cuda/common/pack.cuh"
#include "math/yolo_box.h"

namespace tpo::cuda {
namespace {

constexpr int kCellBits = 6, kCells = 1 << kCellBits, kSharers = kThreads / kCells;
constexpr int kClassesEach = 20, kClasses = kSharers * kClassesEach;

struct CellWalk {
  int64_t cells;  // of all planes
  Divider plane, anchors, width;
  Divider chunk;  // the classes that are turned at once
};

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<T>)
    yolo_box_kernel(const __grid_constant__ YoloBoxJob job, const __grid_constant__ CellWalk walk) {
  using S = Acc<T>;
  __shared__ S turned[kCells][kClasses + 1];
  const int own = threadIdx.x & (kCells - 1), sharer = threadIdx.x >> kCellBits;
  const int64_t first = int64_t(blockIdx.x) * kCells;
  const int count = min<int64_t>(kCells, walk.cells - first);
  const int64_t number = first + min(own, count - 1);
  const auto [plane, cell] = walk.plane(number);
  const auto [image, anchor] = walk.anchors(plane);
  const T* const x = static_cast<const T*>(job.x) + cell * job.cell_stride;
  const T* const channels = x + job.plane(image, anchor);
  const auto channel = [&](int c) { return cast<S>(load(channels + c * job.channel_stride)); };

  const S objectness = channel(job.kObjectness);
  const S confidence =
      job.iou_aware
          ? math::iou_aware_confidence(objectness, cast<S>(load(x + job.iou_plane(image, anchor))),
                                       S(job.iou_factor))
          : math::sigmoid(objectness);
  const bool stays = !(confidence < S(job.threshold));

  const int chunk = walk.chunk.size;
#pragma unroll 1
  for (int64_t c = 0; c < job.classes; c += chunk) {
    const int classes = min<int64_t>(chunk, job.classes - c), wanted = stays ? classes : 0;
    const T* from = channels + (job.kFirstClass + c + sharer) * job.channel_stride;
    T logits[kClassesEach] = {};
#pragma unroll
    for (int k = 0; k < kClassesEach; ++k, from += kSharers * job.channel_stride) {
      if (sharer + k * kSharers < wanted) logits[k] = load(from);
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kClassesEach; ++k) {
      turned[own][sharer + k * kSharers] =
          (stays ? confidence : 0) * math::sigmoid(cast<S>(logits[k]));
    }
    __syncthreads();
    S* const to = static_cast<S*>(job.scores) + first * job.classes + c;
    for (int i = threadIdx.x; i < count * chunk; i += kThreads) {
      const auto [row, column] = walk.chunk.narrow(i);
      if (int(column) < classes) store(to + row * job.classes + column, turned[row][column]);
    }
  }

  if (sharer > 0 || own >= count) return;
  Pack<S, 4> box = {};
  if (stays) {
    const S t[] = {channel(job.kX), channel(job.kY), channel(job.kWidth), channel(job.kHeight)};
    const auto [row, column] = walk.width(cell);
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const S pixels = load_scalar<S>(job.image_sizes, job.size_dtype, 2 * image + 1 - axis);
      const math::YoloAxis<S> along(job, pixels, axis ? job.height : job.width,
                                    job.anchor_shares[anchor][axis]);
      const math::Pair<S> edges = along.edges(S(axis ? row : column), t[axis], t[2 + axis]);
      box.v[axis] = edges.first, box.v[2 + axis] = edges.second;
    }
  }
  Packed<S, 4>(box).store_whole(static_cast<S*>(job.boxes) + 4 * number);
}

}  // namespace

template <>
void run(const YoloBoxJob& job, Context& context) {
  const CellWalk walk{job.images * job.anchors * job.cells(), Divider(job.cells()),
                      Divider(job.anchors), Divider(job.width),
                      Divider(ceil_div(job.classes, ceil_div(job.classes, kClasses)))};
  Types::visit_floating(job.dtype, [&](auto type) {
    launch(yolo_box_kernel<typename decltype(type)::type>, ceil_div(walk.cells, kCells), context,
           job, walk);
  });
}

}  // namespace tpo::cuda
