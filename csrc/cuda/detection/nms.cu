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
// If an image may have more than kRunLength detections, as with keep_top_k = -1, one block would
// take too long to sort them. A merge sort by many blocks then replaces the third kernel:
//
//   select_survivors: a block takes one image, and selects its best keep_top_k survivors.
//   sort_runs: a block sorts a run, which is kRunLength consecutive survivors.
//   merge_runs: each launch merges the runs in pairs. A thread moves one survivor to its place.
//
// Atomics only count, or hand out slots in lists that are then sorted, so results repeat exactly.
#include <utility>

#include "cuda/detection/suppression.cuh"

namespace tpo::cuda {
namespace {

// The most detections that one block sorts.
constexpr int64_t kRunLength = 1024;

// A list of candidates for each image.
template <class S>
struct ImageLists {
  Candidate<S>* candidates;
  int64_t max_length;

  __device__ __forceinline__ Candidate<S>* of(const DetectionInputs& inputs, int64_t image) const {
    return candidates + inputs.list_offset(image, max_length);
  }
};

template <class S>
TPO_INLINE ImageLists<S> detection_lists(const NmsJob& job) {
  return {static_cast<Candidate<S>*>(job.detections), job.keep_top_k};
}

// Divides each image's list among several blocks, which take its chunks in turn. The host knows
// only a bound on a list's length, which may be far too high. So the grid stops growing once it
// fills the GPU.
struct ListBlocks {
  int64_t chunk_length;
  Divider blocks_per_image;
  int64_t blocks;

  ListBlocks(int64_t images, int64_t max_length, int64_t chunk_length)
      : chunk_length(chunk_length),
        blocks_per_image(min(ceil_div(max_length, chunk_length), ceil_div(kWantedBlocks, images))),
        blocks(images * blocks_per_image.size) {}

  __device__ __forceinline__ int64_t image() const {
    return blocks_per_image.narrow(blockIdx.x).quotient;
  }

  // Calls body(first index) for each of this block's chunks of a list.
  template <class Body>
  __device__ __forceinline__ void for_each_chunk(int64_t length, const Body& body) const {
    const int64_t start = blocks_per_image.narrow(blockIdx.x).remainder * chunk_length;
    const int64_t stride = blocks_per_image.size * chunk_length;
#pragma unroll 1  // unrolling would take a division to count the iterations
    for (int64_t first = start; first < length; first += stride) body(first);
  }
};

// The scratch memory through which the kernels pass candidates.
template <class S>
struct Workspace {
  Candidate<S>* candidates;  // a list for each class of each image, with room for all its boxes
  S* max_ious;               // for matrix NMS: an entry for each entry of `candidates`
  ImageLists<S> survivors;   // after kernel 2, job.counts holds their lengths
  int* candidate_counts;     // (images, classes)

  // Where a class's list starts in `candidates` and in `max_ious`.
  __device__ __forceinline__ int64_t class_offset(const DetectionInputs& inputs, int64_t image,
                                                  int64_t label) const {
    const int64_t boxes = inputs.box_count(image);
    return inputs.list_offset(image, inputs.boxes * inputs.classes) + label * boxes;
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
  copy_list(workspace.survivors.of(job.inputs, image) + first_slot, list, survivors);
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    rank_images(const __grid_constant__ NmsJob job, const ImageLists<S> survivors) {
  const int64_t image = blockIdx.x;
  Candidate<S>* const list = survivors.of(job.inputs, image);
  const int count = select_best(list, load(job.counts + image), job.keep_top_k);
  sort(list, count, math::ResultOrder(job));
  copy_list(detection_lists<S>(job).of(job.inputs, image), list, count);
  if (threadIdx.x == 0) store(job.counts + image, count);
}

template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    select_survivors(const __grid_constant__ NmsJob job, const ImageLists<S> survivors) {
  const int64_t image = blockIdx.x;
  const int found = load(job.counts + image);
  if (found <= job.keep_top_k) return;
  const int count = select_best(survivors.of(job.inputs, image), found, job.keep_top_k);
  if (threadIdx.x == 0) store(job.counts + image, count);
}

// `to` may be `from`.
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    sort_runs(const __grid_constant__ NmsJob job, const ListBlocks blocks, const ImageLists<S> from,
              const ImageLists<S> to) {
  const int64_t image = blocks.image();
  const int count = load(job.counts + image);
  blocks.for_each_chunk(count, [&](int64_t first) {
    Candidate<S>* const run = to.of(job.inputs, image) + first;
    const int length = min(kRunLength, count - first);
    copy_list(run, from.of(job.inputs, image) + first, length);
    sort(run, length, math::ResultOrder(job));
  });
}

// Merges sorted runs of `run_length`, a power of two, in pairs. No two candidates are equal in the
// order, so one's place is its index in its own run plus the number before it in the other.
template <class S>
__global__ void __launch_bounds__(kThreads, 2)
    merge_runs(const __grid_constant__ NmsJob job, const ListBlocks blocks, int64_t run_length,
               const ImageLists<S> from, const ImageLists<S> to) {
  const int64_t image = blocks.image();
  const int count = load(job.counts + image);
  const Candidate<S>* const list = from.of(job.inputs, image);
  blocks.for_each_chunk(count, [&](int64_t first) {
    const int64_t i = first + threadIdx.x;
    if (i >= count) return;
    const Candidate<S> candidate = load(list + i);
    const int64_t index_in_run = i & (run_length - 1);
    const int64_t own_run = i - index_in_run;
    // The last run may be short, or have no partner.
    const int64_t other_run = min<int64_t>(own_run ^ run_length, count);
    const int other_length = min(run_length, count - other_run);
    const int before_in_other =
        count_before(list + other_run, other_length, candidate, math::ResultOrder(job));
    const int64_t place = min(own_run, other_run) + index_in_run + before_in_other;
    store(to.of(job.inputs, image) + place, candidate);
  });
}

// A thread writes a row.
template <class S>
__global__ void __launch_bounds__(kThreads)
    detection_rows(const DetectionRowsJob job, const ListBlocks blocks) {
  const int64_t image = blocks.image();
  const int64_t first_row = image == 0 ? 0 : load(job.row_ends + image - 1);
  const int64_t end_row = load(job.row_ends + image);
  const Candidate<S>* const detections = static_cast<const Candidate<S>*>(job.detections) +
                                         job.inputs.list_offset(image, job.keep_top_k);
  blocks.for_each_chunk(end_row - first_row, [&](int64_t first) {
    const int64_t row = first_row + first + threadIdx.x;
    if (row >= end_row) return;
    const Candidate<S> detection = load(detections + row - first_row);
    const math::Rectangle<S> box = load_box(job.inputs, image, detection, /*side_offset=*/S(0));
    // A row of six values is aligned only for packs of two.
    S* const out = static_cast<S*>(job.out) + DetectionRowsJob::kColumns * row;
    store_pack(out, Pack<S, 2>{S(detection.label), detection.score});
    store_pack(out + 2, Pack<S, 2>{box.x1, box.y1});
    store_pack(out + 4, Pack<S, 2>{box.x2, box.y2});
    store(job.index + row, math::flat_box_index(job.inputs, image, detection));
  });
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
      .survivors = {context.scratch_for<Candidate<S>>(min(scores, inputs.images * max_survivors)),
                    max_survivors},
      .candidate_counts = context.scratch_for<int>(inputs.images * inputs.classes)};
}

// Does the work of rank_images, with many blocks for each image.
template <class S>
void rank_by_merging(const NmsJob& job, const ImageLists<S>& survivors, const Context& context) {
  const int64_t images = job.inputs.images;
  if (job.keep_top_k < survivors.max_length) {
    launch(select_survivors<S>, images, context, job, survivors);
  }

  // Each merge moves the candidates to the other list, and the last must end in the detections.
  const int merges = bits_for(ceil_div(job.keep_top_k, kRunLength));
  ImageLists<S> sorted = detection_lists<S>(job);
  ImageLists<S> spare = survivors;
  if (merges % 2 == 1) std::swap(sorted, spare);

  const ListBlocks by_run(images, job.keep_top_k, kRunLength);
  launch(sort_runs<S>, by_run.blocks, context, job, by_run, survivors, sorted);
  const ListBlocks by_candidate(images, job.keep_top_k, kThreads);
  for (int merge = 0; merge < merges; ++merge) {
    launch(merge_runs<S>, by_candidate.blocks, context, job, by_candidate, kRunLength << merge,
           sorted, spare);
    std::swap(sorted, spare);
  }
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
  if (job.keep_top_k <= kRunLength) {
    launch(rank_images<S>, inputs.images, context, job, workspace.survivors);
  } else {
    rank_by_merging(job, workspace.survivors, context);
  }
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
  const ListBlocks by_row(job.inputs.images, job.keep_top_k, kThreads);
  launch(is_double ? detection_rows<double> : detection_rows<float>, by_row.blocks, context, job,
         by_row);
}

}  // namespace tpo::cuda
