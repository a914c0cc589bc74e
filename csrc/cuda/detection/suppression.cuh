// A block works through one class's sorted candidates, a chunk at a time, with a thread for each.
// Earlier boxes pass through shared memory again for each chunk, so no pair's IoU is ever stored.
#pragma once

#include "cuda/detection/ranking.cuh"

namespace tpo::cuda {

template <class S>
__device__ __forceinline__ math::Rectangle<S> load_box(const Scenes& scenes, int64_t image,
                                                       const Pick<S>& pick, S extra) {
  return Types::visit_floating(scenes.box_dtype, [&](auto type) {
    const auto* const from = static_cast<const typename decltype(type)::type*>(scenes.coordinates) +
                             scenes.box_stride.of(image, pick.box, pick.label);
    const auto at = [&](int k) { return cast<S>(load(from + k * scenes.coordinate_stride)); };
    return math::rectangle(at(0), at(1), at(2), at(3), extra);
  });
}

template <class S>
struct ClassCandidates {
  using Box = math::Rectangle<S>;

  const NmsJob& job;
  int64_t image;
  Pick<S>* list;
  int count;
  S extra = !job.normalized;

  // Both return how many picks they leave at the front of the list.
  __device__ __forceinline__ int suppress() const {
    __shared__ Box boxes[kThreads];
    __shared__ unsigned kept_lanes[kThreads / kWarp];
    const int warp = threadIdx.x >> kWarpBits, lane = threadIdx.x & (kWarp - 1);
    S threshold = job.threshold;
    int kept = 0;
    for (int64_t first = 0; first < count && kept < job.keep; first += kThreads) {
      const Pick<S> pick = pick_at(first + threadIdx.x);
      const Box own = load_box(job.scenes, image, pick, extra);
      // The threshold only falls, so the largest IoU so far decides. A NaN stays, and suppresses.
      S most = -INFINITY;
      const auto meet = [&](const Box& box) {
        const S overlap = math::iou(own, box, extra);
        if (overlap > most || overlap != overlap) most = overlap;
      };
      for (int64_t earlier = 0; earlier < kept; earlier += kThreads) {
        share(boxes, load_box(job.scenes, image, pick_at(earlier + threadIdx.x), extra));
        for (int j = 0; j < min<int64_t>(kThreads, kept - earlier); ++j) meet(boxes[j]);
      }
      share(boxes, own);
      // Each warp in turn settles its own boxes by ballots, and the others then meet those it kept.
      for (int turn = 0; turn < kThreads / kWarp && first + turn * kWarp < count; ++turn) {
        const auto keep = [&](int winner) {
          if (turn == warp && winner == lane) store(list + kept, pick);
          if (turn <= warp) meet(boxes[turn * kWarp + winner]);
          threshold = math::threshold_after_keeping(threshold, S(job.rate));
          ++kept;
        };
        if (turn == warp) {
          unsigned winners = 0;
          for (int last = -1;;) {
            const bool stands = lane > last && first + threadIdx.x < count && most <= threshold;
            last = __ffs(__ballot_sync(kAllLanes, stands)) - 1;
            if (last < 0) break;
            winners |= 1u << last;
            keep(last);
          }
          if (lane == 0) kept_lanes[turn] = winners;
        }
        __syncthreads();
        if (turn == warp) continue;
        for (unsigned left = kept_lanes[turn]; left; left &= left - 1) keep(__ffs(left) - 1);
      }
    }
    return min<int64_t>(kept, job.keep);
  }

  // `largest` has room for each candidate's largest IoU with an earlier one.
  __device__ __forceinline__ int decay(S* largest) const {
    __shared__ Box boxes[kThreads];
    __shared__ S largest_of[kThreads];
    const math::Decay<S> decay(job);
    int64_t first = 0;
    for (; first < count && !is_settled(first); first += kThreads) {
      const int64_t i = first + threadIdx.x;
      Pick<S> pick = pick_at(i);
      const Box own = load_box(job.scenes, image, pick, extra);
      S most = 0, least = decay.no_term();
      for (int64_t earlier = 0; earlier < first; earlier += kThreads) {
        const int64_t other = earlier + threadIdx.x;
        share(boxes, load_box(job.scenes, image, pick_at(other), extra));
        share(largest_of, load(largest + other));
        for (int j = 0; j < kThreads; ++j) {
          const S overlap = math::iou(own, boxes[j], extra);
          most = math::larger_overlap(most, overlap);
          least = decay.least_term(least, overlap, largest_of[j]);
        }
      }
      const int before = i < count ? threadIdx.x : 0;
      share(boxes, own);
      for (int j = 0; j < before; ++j) {
        most = math::larger_overlap(most, math::iou(own, boxes[j], extra));
      }
      share(largest_of, most);
      for (int j = 0; j < before; ++j) {
        least = decay.least_term(least, math::iou(own, boxes[j], extra), largest_of[j]);
      }
      pick.score = decay.applied(pick.score, least), pick.order = i;
      if (i < count) store(largest + i, most), store(list + i, pick);
      __syncthreads();
    }
    const S threshold = job.threshold;
    return compact(list, min<int64_t>(first, count),
                   [&](const Pick<S>& pick) { return pick.score > threshold; });
  }

 private:
  // Whether no candidate from `first` on can reach the result. Decay only lowers a positive score.
  __device__ __forceinline__ bool is_settled(int64_t first) const {
    if (first == 0 || job.score_threshold < 0) return false;
    const S next = load(list + first).score;
    if (next <= S(job.threshold)) return true;
    __shared__ int ahead;
    if (threadIdx.x == 0) ahead = 0;
    __syncthreads();
    int own = 0;
    for (int64_t i = threadIdx.x; i < first; i += kThreads) own += load(list + i).score >= next;
    atomicAdd(&ahead, own);
    __syncthreads();
    return ahead >= job.keep;
  }

  __device__ __forceinline__ Pick<S> pick_at(int64_t i) const {
    return load(list + min<int64_t>(i, count - 1));
  }

  template <class T>
  static __device__ __forceinline__ void share(T* with_block, const T& value) {
    __syncthreads();
    with_block[threadIdx.x] = value;
    __syncthreads();
  }
};

}  // namespace tpo::cuda
