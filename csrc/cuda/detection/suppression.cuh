// Greedy and matrix NMS within one class, by one block. math/nms.h describes the two algorithms.
//
// The block walks the class's sorted candidates in chunks of kThreads, with a thread for each
// candidate. A thread compares its box first with those of earlier chunks, and then with the
// earlier ones of its own chunk. The other boxes pass through shared memory again for each chunk,
// so no matrix of IoUs is ever stored.
#pragma once

#include "cuda/detection/ranking.cuh"

namespace tpo::cuda {

template <class S>
__device__ __forceinline__ math::Rectangle<S> load_box(const DetectionInputs& inputs, int64_t image,
                                                       const Candidate<S>& candidate,
                                                       S side_offset) {
  return Types::visit_floating(inputs.box_dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const T* const box = static_cast<const T*>(inputs.coordinates) +
                         inputs.box_strides.offset(image, candidate.box, candidate.label);
    const auto coordinate = [&](int k) {
      return cast<S>(load(box + k * inputs.coordinate_stride));
    };
    return math::rectangle(coordinate(0), coordinate(1), coordinate(2), coordinate(3), side_offset);
  });
}

// One class's candidates, best first. Every thread of the block must call the methods.
template <class S>
struct ClassCandidates {
  using Box = math::Rectangle<S>;

  const NmsJob& job;
  int64_t image;
  Candidate<S>* list;
  int count;
  S side_offset = math::side_offset<S>(job);

  // Greedy NMS. Moves the kept candidates to the front of the list, best first, and returns their
  // number. It stops at keep_top_k of them, since no more of one class can reach the result.
  //
  // Whether a candidate is kept depends on which earlier ones were, so the warps take turns. The
  // warp whose turn it is finds its first surviving lane by a ballot, keeps that box, compares its
  // other lanes with it, and repeats. The later warps then compare their boxes with those it kept.
  __device__ __forceinline__ int greedy_nms() const {
    constexpr int kWarps = kThreads / kWarp;
    __shared__ Box boxes[kThreads];
    __shared__ unsigned kept_lanes_of_warp[kWarps];
    const int warp = threadIdx.x >> kWarpBits;
    const int lane = threadIdx.x & (kWarp - 1);
    // Every thread sees every kept box, and so holds its own up-to-date copy of these two.
    S iou_threshold = job.greedy.iou_threshold;
    int kept = 0;

    for (int64_t first = 0; first < count && kept < job.keep_top_k; first += kThreads) {
      const Candidate<S> candidate = candidate_or_last(first + threadIdx.x);
      const Box box = box_of(candidate);
      // The largest IoU with a kept box is all that is needed when this candidate's turn comes,
      // however far the threshold has fallen by then. A NaN stays in it, and suppresses.
      S max_iou = -INFINITY;
      const auto compare_with = [&](const Box& kept_box) {
        const S iou = math::iou(box, kept_box, side_offset);
        if (iou > max_iou || iou != iou) max_iou = iou;
      };

      // The boxes that earlier chunks kept are at the front of the list.
      for (int64_t earlier = 0; earlier < kept; earlier += kThreads) {
        share(boxes, box_of(candidate_or_last(earlier + threadIdx.x)));
        for (int j = 0; j < min<int64_t>(kThreads, kept - earlier); ++j) compare_with(boxes[j]);
      }

      share(boxes, box);
      for (int turn = 0; turn < kWarps && first + turn * kWarp < count; ++turn) {
        // Every thread calls this once for each kept box: the warp whose turn it is as it finds
        // them, and the others after the barrier. The store overwrites no candidate that is still
        // needed, since the whole chunk has been loaded and `kept` never passes the box's index.
        const auto record_kept = [&](int kept_lane) {
          if (turn == warp && kept_lane == lane) store(list + kept, candidate);
          if (turn <= warp) compare_with(boxes[turn * kWarp + kept_lane]);
          iou_threshold = math::threshold_after_keeping(iou_threshold, S(job.greedy.eta));
          ++kept;
        };
        if (turn == warp) {
          unsigned kept_lanes = 0;
          int kept_lane = -1;
          while (true) {
            const bool survives =
                lane > kept_lane && first + threadIdx.x < count && max_iou <= iou_threshold;
            kept_lane = lowest_lane(__ballot_sync(kWholeWarp, survives));
            if (kept_lane < 0) break;
            kept_lanes |= 1u << kept_lane;
            record_kept(kept_lane);
          }
          if (lane == 0) kept_lanes_of_warp[turn] = kept_lanes;
        }
        __syncthreads();
        if (turn == warp) continue;
        for (unsigned lanes = kept_lanes_of_warp[turn]; lanes; lanes &= lanes - 1) {
          record_kept(lowest_lane(lanes));
        }
      }
    }
    return min<int64_t>(kept, job.keep_top_k);
  }

  // Matrix NMS. Decays the scores, moves the survivors to the front of the list in any order, and
  // returns their number. `max_ious` is scratch memory with an entry for each candidate.
  __device__ __forceinline__ int matrix_nms(S* max_ious) const {
    __shared__ Box boxes[kThreads];
    __shared__ S shared_max_ious[kThreads];
    const math::Decay<S> decay(job.matrix);
    int64_t first = 0;
    for (; first < count && !can_stop_decay_at(first); first += kThreads) {
      const int64_t rank = first + threadIdx.x;
      Candidate<S> candidate = candidate_or_last(rank);
      const Box box = box_of(candidate);
      S max_iou = 0;
      S min_term = decay.neutral_term();

      // The max_iou of each box in an earlier chunk is known, so one pass does both reductions.
      for (int64_t earlier = 0; earlier < first; earlier += kThreads) {
        const int64_t other = earlier + threadIdx.x;
        share(boxes, box_of(candidate_or_last(other)));
        share(shared_max_ious, load(max_ious + other));
        for (int j = 0; j < kThreads; ++j) {
          const S iou = math::iou(box, boxes[j], side_offset);
          max_iou = math::update_max_iou(max_iou, iou);
          min_term = decay.update_min_term(min_term, iou, shared_max_ious[j]);
        }
      }

      // Within the chunk, one pass completes every max_iou, and a second uses them.
      const int earlier_in_chunk = rank < count ? threadIdx.x : 0;
      share(boxes, box);
      for (int j = 0; j < earlier_in_chunk; ++j) {
        max_iou = math::update_max_iou(max_iou, math::iou(box, boxes[j], side_offset));
      }
      share(shared_max_ious, max_iou);
      for (int j = 0; j < earlier_in_chunk; ++j) {
        const S iou = math::iou(box, boxes[j], side_offset);
        min_term = decay.update_min_term(min_term, iou, shared_max_ious[j]);
      }

      candidate.score = decay.decayed_score(candidate.score, min_term);
      candidate.tie_break = rank;
      if (rank < count) {
        store(max_ious + rank, max_iou);
        store(list + rank, candidate);
      }
      __syncthreads();
    }
    const S post_threshold = job.matrix.post_threshold;
    const int decayed = min<int64_t>(first, count);
    return compact(list, decayed,
                   [&](const Candidate<S>& candidate) { return candidate.score > post_threshold; });
  }

 private:
  // Whether no candidate from `first` on can reach the result, given that those before it have been
  // decayed. Decay only lowers a positive score, so the next candidate's score is an upper bound
  // for all that follow. A negative score may rise, and allows no such bound.
  __device__ __forceinline__ bool can_stop_decay_at(int64_t first) const {
    if (first == 0 || job.score_threshold < 0) return false;
    const S next_score = load(list + first).score;
    if (next_score <= S(job.matrix.post_threshold)) return true;
    // Count the decayed candidates that beat it. They come earlier, so they also win a tie.
    __shared__ int better_in_block;
    if (threadIdx.x == 0) better_in_block = 0;
    __syncthreads();
    int better = 0;
    for (int64_t i = threadIdx.x; i < first; i += kThreads) {
      better += load(list + i).score >= next_score;
    }
    atomicAdd(&better_in_block, better);
    __syncthreads();
    return better_in_block >= job.keep_top_k;
  }

  // Threads past the end of the list must still reach the barriers, so they repeat its last entry.
  __device__ __forceinline__ Candidate<S> candidate_or_last(int64_t i) const {
    return load(list + min<int64_t>(i, count - 1));
  }

  __device__ __forceinline__ Box box_of(const Candidate<S>& candidate) const {
    return load_box(job.inputs, image, candidate, side_offset);
  }

  // Replaces the contents of an array in shared memory with one value from each thread.
  template <class T>
  static __device__ __forceinline__ void share(T* shared, const T& value) {
    __syncthreads();
    shared[threadIdx.x] = value;
    __syncthreads();
  }
};

}  // namespace tpo::cuda
