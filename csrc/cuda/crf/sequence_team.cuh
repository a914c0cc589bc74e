// A team of threads takes one sequence, and shares out its tags. Short lines leave room for several
// teams in a block, and these walk in step to the longest of their sequences.
#pragma once

#include "cuda/common/reduce.cuh"
#include "math/crf.h"

namespace tpo::cuda {

inline Team team_for(const Chains& chains) {
  return {0, min(bits_for(chains.tags), kThreadBits)};
}

template <class S>
struct ChainTeam {
  const Chains& chains;
  const Team team;
  const int tags = chains.tags;
  const int64_t b = int64_t(blockIdx.x) * team.per_block() + team.number();
  const bool exists = b < chains.batch;
  const int64_t length = length_of(b);

  __device__ __forceinline__ int64_t longest() const {
    int64_t most = 0;
    for (int k = 0; k < team.per_block(); ++k) {
      most = max(most, length_of(b - team.number() + k));
    }
    return most;
  }

  // The team's own line in shared memory.
  __device__ __forceinline__ S* line() const {
    __shared__ S lines[Chains::kMaxTags];
    return lines + team.number() * team.size();
  }

  template <class Body>
  __device__ __forceinline__ void for_tags(bool active, const Body& body) const {
#pragma unroll 1
    for (int j = team.member(); active && j < tags; j += team.size()) body(j);
  }

  __device__ __forceinline__ S potential(int64_t t, int j) const {
    return load_floating<S>(chains.potentials, chains.dtype, chains.at(b, t) + j);
  }

  __device__ __forceinline__ S entry(const void* matrix, int row, int column) const {
    return load(static_cast<const S*>(matrix) + row * int(chains.pitch) + column);
  }

  __device__ __forceinline__ S at(const void* values, int64_t j) const {
    return load(static_cast<const S*>(values) + j);
  }

 private:
  __device__ __forceinline__ int64_t length_of(int64_t sequence) const {
    if (sequence >= chains.batch) return 0;
    const int64_t steps = load(chains.lengths + sequence);
    const bool fits = steps >= 0 && steps <= chains.steps;
    TPO_DEVICE_CHECK(fits, "crf_loss: lengths should hold numbers from 0 to the number of steps");
    return fits ? steps : 0;
  }
};

}  // namespace tpo::cuda
