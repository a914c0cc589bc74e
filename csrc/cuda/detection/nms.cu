// Three passes over all images and classes at once: find the candidates, search each class, and
// rank each image. Atomics only hand out places in lists that are then sorted, so results repeat.
#include "cuda/detection/suppression.cuh"

namespace tpo::cuda {
namespace {

template <class S>
struct Lists {
  Pick<S>* candidates;  // with room for every score
  S* largest_iou;       // the same, for matrix NMS
  Pick<S>* survivors;   // of all classes, with image n's from scenes.place(n, most_survivors)
  int64_t most_survivors;
  int* candidate_counts;  // of each class of each image

  __device__ __forceinline__ int64_t place(const Scenes& scenes, int64_t image, int64_t c) const {
    const int64_t boxes = scenes.end_box(image) - scenes.first_box(image);
    return scenes.place(image, scenes.boxes * scenes.classes) + c * boxes;
  }
};

__global__ void __launch_bounds__(kThreads)
    clear_counts(int* of_classes, int64_t classes, int* of_images, int64_t images) {
  const int64_t i = global_thread();
  if (i < classes) store(of_classes + i, 0);
  if (i < images) store(of_images + i, 0);
}

// Scores in the order of their memory: dense lines, which are cut into packs.
struct ScoreLines {
  bool along_classes;
  int64_t length;
  Divider packs_a_line, lines;
  int64_t packs;
};

// The first image that ends after `box`, or the number of images.
__device__ __forceinline__ int64_t image_of(const Scenes& scenes, int64_t box) {
  int64_t low = 0;
  for (int64_t high = scenes.images; low < high;) {
    const int64_t middle = (low + high) >> 1;
    load(scenes.ends + middle) > box ? high = middle : low = middle + 1;
  }
  return low;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    find_candidates(const __grid_constant__ NmsJob job, const ScoreLines walk,
                    const Lists<Acc<T>> lists) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  if (global_thread() >= walk.packs) return;
  const Scenes& scenes = job.scenes;
  const auto [all_lines, pack] = walk.packs_a_line(global_thread());
  const auto [plane, line] = walk.lines(all_lines);
  const int64_t column = pack * N;
  const int64_t box = walk.along_classes ? line : column,
                label = walk.along_classes ? column : line;
  const int count = min<int64_t>(N, walk.length - column);
  Packed<T> packed;
  packed.load_some(static_cast<const T*>(scenes.scores) + scenes.score_stride.of(plane, box, label),
                   count);
  const Pack<S, N> scores = packed.values();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i >= count || !(scores.v[i] > S(job.score_threshold))) continue;
    const int32_t b = box + (walk.along_classes ? 0 : i), c = label + (walk.along_classes ? i : 0);
    const int64_t image = scenes.ends ? image_of(scenes, b) : plane;
    if (c == job.background || image == scenes.images) continue;
    const int slot = atomicAdd(lists.candidate_counts + image * scenes.classes + c, 1);
    store(lists.candidates + lists.place(scenes, image, c) + slot, Pick<S>{scores.v[i], c, b, b});
  }
}

template <class S, bool Greedy>
__global__ void __launch_bounds__(kThreads, 2)
    search_classes(const __grid_constant__ NmsJob job, const Divider classes,
                   const Lists<S> lists) {
  int count = load(lists.candidate_counts + blockIdx.x);
  if (count == 0) return;
  const auto [image, label] = classes(blockIdx.x);
  const int64_t place = lists.place(job.scenes, image, label);
  Pick<S>* const list = lists.candidates + place;
  count = keep_best(list, count, job.candidates);
  sort(list, count, math::ByScore{});
  const ClassCandidates<S> candidates{job, image, list, count};
  if constexpr (Greedy) {
    count = candidates.suppress();
  } else {
    count = keep_best(list, candidates.decay(lists.largest_iou + place), job.keep);
  }
  __shared__ int slot;
  if (threadIdx.x == 0) slot = atomicAdd(job.counts + image, count);
  __syncthreads();
  Pick<S>* const to = lists.survivors + job.scenes.place(image, lists.most_survivors) + slot;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) store(to + i, load(list + i));
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    rank_images(const __grid_constant__ NmsJob job, const Lists<S> lists) {
  const int64_t image = blockIdx.x;
  Pick<S>* const list = lists.survivors + job.scenes.place(image, lists.most_survivors);
  const int count = keep_best(list, load(job.counts + image), job.keep);
  sort(list, count, math::AsResult(job));
  Pick<S>* const to = static_cast<Pick<S>*>(job.picks) + job.scenes.place(image, job.keep);
  for (int64_t i = threadIdx.x; i < count; i += kThreads) store(to + i, load(list + i));
  if (threadIdx.x == 0) store(job.counts + image, count);
}

template <class S>
__global__ void __launch_bounds__(kThreads) detection_rows(const DetectionRowsJob job) {
  const int64_t image = blockIdx.x, first = image ? load(job.row_ends + image - 1) : 0;
  const Pick<S>* picks = static_cast<const Pick<S>*>(job.picks) + job.scenes.place(image, job.keep);
  for (int64_t row = first + threadIdx.x; row < load(job.row_ends + image); row += kThreads) {
    const Pick<S> pick = load(picks + row - first);
    const math::Rectangle<S> box = load_box(job.scenes, image, pick, S(0));
    S* const to = static_cast<S*>(job.out) + 6 * row;
    store_pack(to, Pack<S, 2>{S(pick.label), pick.score});
    store_pack(to + 2, Pack<S, 2>{box.x1, box.y1});
    store_pack(to + 4, Pack<S, 2>{box.x2, box.y2});
    store(job.index + row, math::flat_index(job.scenes, image, pick));
  }
}

template <class T>
void search(const NmsJob& job, Context& context) {
  using S = Acc<T>;
  const Scenes& scenes = job.scenes;
  const bool greedy = job.method == NmsJob::kGreedy;
  const int64_t planes = scenes.ends ? 1 : scenes.images, per_plane = scenes.boxes * scenes.classes;
  const int64_t lists_count = scenes.images * scenes.classes;
  const int64_t most_survivors = scenes.classes * min(job.candidates, job.keep);
  const int64_t scores = planes * per_plane;
  const Lists<S> lists{context.scratch_for<Pick<S>>(scores),
                       context.scratch_for<S>(greedy ? 0 : scores),
                       context.scratch_for<Pick<S>>(min(scores, scenes.images * most_survivors)),
                       most_survivors, context.scratch_for<int>(lists_count)};

  const bool along_classes = scenes.classes > 1 && scenes.score_stride.label == 1;
  const int64_t length = along_classes ? scenes.classes : scenes.boxes, lines = per_plane / length;
  const int64_t packs_a_line = ceil_div(length, kPack<T>);
  const ScoreLines walk{along_classes, length, Divider(packs_a_line), Divider(lines),
                        planes * lines * packs_a_line};
  launch_over(clear_counts, lists_count, context, lists.candidate_counts, lists_count, job.counts,
              scenes.images);
  launch_over(find_candidates<T>, walk.packs, context, job, walk, lists);
  launch(greedy ? search_classes<S, true> : search_classes<S, false>, lists_count, context, job,
         Divider(scenes.classes), lists);
  launch(rank_images<S>, scenes.images, context, job, lists);
}

}  // namespace

template <>
void run(const NmsJob& job, Context& context) {
  Types::visit_floating(job.scenes.score_dtype,
                        [&](auto type) { search<typename decltype(type)::type>(job, context); });
}

template <>
void run(const DetectionRowsJob& job, Context& context) {
  launch(job.scenes.score_dtype == DType::F64 ? detection_rows<double> : detection_rows<float>,
         job.scenes.images, context, job);
}

}  // namespace tpo::cuda
