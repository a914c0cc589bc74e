// What the CRF's forward and backward both know about the sequence that a team takes.
#pragma once

#include "cuda/common/class_index.cuh"
#include "cuda/crf/sequence_team.cuh"

namespace tpo::cuda {

template <class S>
struct CrfSequence : TeamSequence<S> {
  const CrfSequences& job;

  __device__ __forceinline__ CrfSequence(const CrfSequences& job, const Team& team)
      : TeamSequence<S>{job, team}, job(job) {}

  __device__ __forceinline__ int64_t position(int64_t t) const {
    return job.position(this->index, t);
  }

  // The label's tag, or -1 where there is no step.
  __device__ __forceinline__ int label(int64_t t) const {
    if (t < 0 || t >= this->length) return -1;
    const bool is_step = !job.mask || load(job.mask + position(t));
    const int64_t tag = load_class(job.labels, job.label_dtype, position(t), job.tags,
                                   /*ignore_index=*/-1);
    TPO_DEVICE_CHECK(tag >= 0 || !is_step, "crf_loss: label should hold a tag at each step");
    return is_step ? max<int64_t>(tag, 0) : -1;
  }

  // Calls body(t, tag) for this thread's tags at each t where there is no step.
  template <class Body>
  __device__ __forceinline__ void for_each_missing_step(const Body& body) const {
#pragma unroll 1
    for (int64_t t = job.mask ? 0 : this->length; t < job.steps; ++t) {
      const bool is_step = job.mask && load(job.mask + position(t));
      this->for_each_tag_if(!is_step, [&](int j) { body(t, j); });
    }
  }

  // Entry j of the product of `vector` and one half of the factors.
  __device__ __forceinline__ S product(const S* vector, const void* factors, int j) const {
    S sum = 0;
#pragma unroll 16
    for (int i = 0; i < this->tags; ++i) {
      sum = math::multiply_add(vector[i], this->matrix_entry(factors, i, j), sum);
    }
    return sum;
  }

  // The log-sum-exp of alpha[i] + score_of(i) over the rivals i, by one thread alone.
  template <class ScoreOf>
  __device__ __forceinline__ S log_sum_over_rivals(const S* alpha, int label,
                                                   const ScoreOf& score_of) const {
    const auto log_term = [&](int i) {
      return i == label ? S(-INFINITY) : load(alpha + i) + score_of(i);
    };
    S largest = math::kLowest<S>;
#pragma unroll 4
    for (int i = 0; i < this->tags; ++i) largest = math::update_max(largest, log_term(i));
    S sum = 0;
#pragma unroll 4
    for (int i = 0; i < this->tags; ++i) sum += math::exp_nonpositive(log_term(i) - largest);
    return largest + math::log(sum);
  }
};

}  // namespace tpo::cuda
