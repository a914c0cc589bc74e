// Greedy and matrix NMS on CUDA. math/nms.h describes the two algorithms. Once the counters are
// cleared, three kernels each work on all images and classes at once:
//
//   1. find_candidates: a thread reads a pack of scores, and appends those above the threshold to
//      the lists of their classes.
//   2. search_classes: a block takes one class of one image. It selects and sorts the best
//      nms_top_k candidates (ranking.cuh), suppresses or decays them (suppression.cuh), and appends
//      the survivors to the list of the image.
//   3. rank_images: a block takes one image, selects its best keep_top_k survivors, and sorts them
//      into the order of the result.
//
// Atomics only count, or hand out slots in lists that are then sorted, so results repeat exactly.
#include "cuda/detection/suppression.cuh"

namespace tpo::cuda {
namespace {

// The scratch memory through which the kernels pass candidates.
template <class S>
struct Workspace {
  Candidate<S>* candidates;  // a list for each class of each image, with room for all its boxes
  S* max_ious;               // for matrix NMS: an entry for each entry of `candidates`
  // A list for each image. Between kernels 2 and 3, job.counts holds the lengths of these lists.
  Candidate<S>* survivors;
  int64_t max_survivors;  // in one image
  int* candidate_counts;  // (images, classes)

  // Where a class's list starts in `candidates` and in `max_ious`.
  __device__ __forceinline__ int64_t class_offset(const DetectionInputs& inputs, int64_t image,
                                                  int64_t label) const {
    const int64_t boxes = inputs.box_count(image);
    return inputs.list_offset(image, inputs.boxes * inputs.classes) + label * boxes;
  }

  __device__ __forceinline__ Candidate<S>* survivors_of(const DetectionInputs& inputs,
                                                        int64_t image) const {
    return survivors + inputs.list_offset(image, max_survivors);
  }
};

// The scores in the order of their memory: matrices with contiguous rows, which are cut into packs.
// A row holds either one box's classes or one class's boxes. The one-stage form has a matrix for
// each image, and the two-stage form has one for the whole batch.
struct ScoreLayout {
  bool columns_are_classes;
  int64_t row_length;
  Divider packs_per_row;
  Divider rows_per_matrix;
  int64_t packs;  // in all matrices
};

__global__ void __launch_bounds__(kThreads)
    clear_counts(int* class_counts, int64_t class_lists, int* image_counts, int64_t images) {
  const int64_t i = global_thread();
  if (i < class_lists) store(class_counts + i, 0);
  if (i < images) store(image_counts + i, 0);
}

// The image that owns a box in the two-stage form, by a binary search. If none does, because
// rois_num adds up to too little and has not been checked yet, it returns the number of images.
__device__ __forceinline__ int64_t image_of_box(const DetectionInputs& inputs, int64_t box) {
  int64_t low = 0;
  int64_t high = inputs.images;
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    if (load(inputs.box_ends + middle) > box) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    find_candidates(const __grid_constant__ NmsJob job, const ScoreLayout layout,
                    const Workspace<Acc<T>> workspace) {
  using S = Acc<T>;
  constexpr int N = kPack<T>;
  if (global_thread() >= layout.packs) return;
  const DetectionInputs& inputs = job.inputs;
  const auto [global_row, pack] = layout.packs_per_row(global_thread());
  const auto [matrix, row] = layout.rows_per_matrix(global_row);
  const int64_t column = pack * N;
  const int64_t first_box = layout.columns_are_classes ? row : column;
  const int64_t first_label = layout.columns_are_classes ? column : row;
  const int count = min<int64_t>(N, layout.row_length - column);
  const int64_t offset = inputs.score_strides.offset(matrix, first_box, first_label);
  Packed<T> packed;
  packed.load_some(static_cast<const T*>(inputs.scores) + offset, count);
  const Pack<S, N> scores = packed.values();

#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i >= count || !(scores.v[i] > S(job.score_threshold))) continue;
    const int32_t box = first_box + (layout.columns_are_classes ? 0 : i);
    const int32_t label = first_label + (layout.columns_are_classes ? i : 0);
    const int64_t image = inputs.is_two_stage() ? image_of_box(inputs, box) : matrix;
    if (label == job.background || image == inputs.images) continue;
    const int slot = atomicAdd(workspace.candidate_counts + image * inputs.classes + label, 1);
    const Candidate<S> candidate{
        .score = scores.v[i], .label = label, .tie_break = box, .box = box};
    store(workspace.candidates + workspace.class_offset(inputs, image, label) + slot, candidate);
  }
}

template <class S>
__device__ __forceinline__ void copy_list(Candidate<S>* to, const Candidate<S>* from, int count) {
  for (int64_t i = threadIdx.x; i < count; i += kThreads) store(to + i, load(from + i));
}

template <class S, bool Greedy>
__global__ void __launch_bounds__(kThreads, 2)
    search_classes(const __grid_constant__ NmsJob job, const Divider classes,
                   const Workspace<S> workspace) {
  const int found = load(workspace.candidate_counts + blockIdx.x);
  if (found == 0) return;
  const auto [image, label] = classes(blockIdx.x);
  const int64_t offset = workspace.class_offset(job.inputs, image, label);
  Candidate<S>* const list = workspace.candidates + offset;
  const int count = select_best(list, found, job.nms_top_k);
  sort(list, count, math::BestFirst{});

  // Either branch leaves its survivors at the front of `list`. It keeps at most keep_top_k, since
  // no more of one class can reach the result.
  const ClassCandidates<S> candidates{job, image, list, count};
  int survivors;
  if constexpr (Greedy) {
    survivors = candidates.greedy_nms();
  } else {
    const int above_threshold = candidates.matrix_nms(workspace.max_ious + offset);
    survivors = select_best(list, above_threshold, job.keep_top_k);
  }

  __shared__ int first_slot;
  if (threadIdx.x == 0) first_slot = atomicAdd(job.counts + image, survivors);
  __syncthreads();
  copy_list(workspace.survivors_of(job.inputs, image) + first_slot, list, survivors);
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    rank_images(const __grid_constant__ NmsJob job, const Workspace<S> workspace) {
  const int64_t image = blockIdx.x;
  Candidate<S>* const list = workspace.survivors_of(job.inputs, image);
  const int count = select_best(list, load(job.counts + image), job.keep_top_k);
  sort(list, count, math::ResultOrder(job));
  Candidate<S>* const detections =
      static_cast<Candidate<S>*>(job.detections) + job.inputs.list_offset(image, job.keep_top_k);
  copy_list(detections, list, count);
  if (threadIdx.x == 0) store(job.counts + image, count);
}

// A block takes an image, and a thread writes a row.
template <class S>
__global__ void __launch_bounds__(kThreads) detection_rows(const DetectionRowsJob job) {
  const int64_t image = blockIdx.x;
  const int64_t first_row = image == 0 ? 0 : load(job.row_ends + image - 1);
  const Candidate<S>* const detections = static_cast<const Candidate<S>*>(job.detections) +
                                         job.inputs.list_offset(image, job.keep_top_k);
  for (int64_t row = first_row + threadIdx.x; row < load(job.row_ends + image); row += kThreads) {
    const Candidate<S> detection = load(detections + row - first_row);
    const math::Rectangle<S> box = load_box(job.inputs, image, detection, /*side_offset=*/S(0));
    // A row of six values is aligned only for packs of two.
    S* const out = static_cast<S*>(job.out) + DetectionRowsJob::kColumns * row;
    store_pack(out, Pack<S, 2>{S(detection.label), detection.score});
    store_pack(out + 2, Pack<S, 2>{box.x1, box.y1});
    store_pack(out + 4, Pack<S, 2>{box.x2, box.y2});
    store(job.index + row, math::flat_box_index(job.inputs, image, detection));
  }
}

int64_t score_matrices(const DetectionInputs& inputs) {
  return inputs.is_two_stage() ? 1 : inputs.images;
}

ScoreLayout score_layout(const DetectionInputs& inputs, int pack_size) {
  const bool columns_are_classes = inputs.classes_are_contiguous();
  const int64_t row_length = columns_are_classes ? inputs.classes : inputs.boxes;
  const int64_t rows = columns_are_classes ? inputs.boxes : inputs.classes;
  const int64_t packs_per_row = ceil_div(row_length, pack_size);
  return {.columns_are_classes = columns_are_classes,
          .row_length = row_length,
          .packs_per_row = Divider(packs_per_row),
          .rows_per_matrix = Divider(rows),
          .packs = score_matrices(inputs) * rows * packs_per_row};
}

template <class S>
Workspace<S> allocate_workspace(const NmsJob& job, Context& context) {
  const DetectionInputs& inputs = job.inputs;
  const int64_t scores = score_matrices(inputs) * inputs.boxes * inputs.classes;
  const int64_t max_survivors = inputs.classes * min(job.nms_top_k, job.keep_top_k);
  return {
      .candidates = context.scratch_for<Candidate<S>>(scores),
      .max_ious = context.scratch_for<S>(job.is_greedy() ? 0 : scores),
      .survivors = context.scratch_for<Candidate<S>>(min(scores, inputs.images * max_survivors)),
      .max_survivors = max_survivors,
      .candidate_counts = context.scratch_for<int>(inputs.images * inputs.classes)};
}

template <class T>
void search_batch(const NmsJob& job, Context& context) {
  using S = Acc<T>;
  const DetectionInputs& inputs = job.inputs;
  const Workspace<S> workspace = allocate_workspace<S>(job, context);
  const ScoreLayout layout = score_layout(inputs, kPack<T>);
  const int64_t class_lists = inputs.images * inputs.classes;
  const auto search_kernel =
      job.is_greedy() ? search_classes<S, /*Greedy=*/true> : search_classes<S, /*Greedy=*/false>;

  launch_over(clear_counts, class_lists, context, workspace.candidate_counts, class_lists,
              job.counts, inputs.images);
  launch_over(find_candidates<T>, layout.packs, context, job, layout, workspace);
  launch(search_kernel, class_lists, context, job, Divider(inputs.classes), workspace);
  launch(rank_images<S>, inputs.images, context, job, workspace);
}

}  // namespace

template <>
void run(const NmsJob& job, Context& context) {
  Types::visit_floating(job.inputs.score_dtype, [&](auto type) {
    search_batch<typename decltype(type)::type>(job, context);
  });
}

template <>
void run(const DetectionRowsJob& job, Context& context) {
  const bool is_double = job.inputs.score_dtype == DType::F64;
  launch(is_double ? detection_rows<double> : detection_rows<float>, job.inputs.images, context,
         job);
}

}  // namespace tpo::cuda
