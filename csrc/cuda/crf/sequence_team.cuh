// How Viterbi and the CRF divide their work among threads.
//
// A team of neighbouring threads takes one sequence, and each member takes a tag, or several if
// there are more tags than threads in a block. With few tags, a block holds several teams. Barriers
// span the block, so all its teams loop to the length of its longest sequence, and a team whose
// sequence has ended, or that has none, does nothing but reach the barriers.
#pragma once

#include "cuda/common/reduce.cuh"
#include "math/crf.h"

namespace tpo::cuda {

// The smallest power of two that gives each tag a thread, but at most a block.
inline Team team_for(const Sequences& sequences) {
  return {0, min(bits_for(sequences.tags), kThreadBits)};
}

// Starts to bring `count` elements into the multiprocessor's cache. A recursion would otherwise
// wait for memory at every step. The team's members divide the sectors.
template <class T>
__device__ __forceinline__ void prefetch_run(const T* first, int count, const Team& team) {
#ifdef __CUDA_ARCH__
  constexpr int kSector = 32 / sizeof(T);
  const T* const address = first + min(team.member() * kSector, count - 1);
  asm volatile("prefetch.global.L1 [%0];" : : "l"(__cvta_generic_to_global(address)));
#endif
}

// One thread's view of the sequence that its team takes.
template <class S>
struct TeamSequence {
  const Sequences& sequences;
  const Team team;
  const int tags = sequences.tags;
  const int64_t index = int64_t(blockIdx.x) * team.per_block() + team.number();  // in the batch
  const bool exists = index < sequences.batch;  // the last block may have spare teams
  const int64_t length = length_of(index);      // 0 if it does not exist

  __device__ __forceinline__ int64_t max_length_in_block() const {
    const int64_t first_in_block = index - team.number();
    int64_t max_length = 0;
    for (int k = 0; k < team.per_block(); ++k) {
      max_length = max(max_length, length_of(first_in_block + k));
    }
    return max_length;
  }

  // The team's one array in shared memory, with an entry for each tag. A team with more tags than
  // members is alone in its block, so the arrays never overlap.
  __device__ __forceinline__ S* shared_tag_array() const {
    __shared__ S arrays[Sequences::kMaxTags];
    return arrays + team.number() * team.size();
  }

  // If `active`, calls body(tag) for each of this thread's tags. They are the same on every call.
  template <bool HasOneTag = false, class Body>
  __device__ __forceinline__ void for_each_tag_if(bool active, const Body& body) const {
#pragma unroll 1
    for (int j = team.member(); active && j < tags; j += team.size()) {
      body(j);
      if (HasOneTag) break;
    }
  }

  __device__ __forceinline__ S potential(int64_t t, int tag) const {
    return load_floating<S>(sequences.potentials, sequences.dtype,
                            sequences.potentials_offset(index, t) + tag);
  }

  __device__ __forceinline__ void prefetch_potentials(int64_t t) const {
    if (t >= length) return;
    const int bytes = sequences.dtype == Types::of<S> ? sizeof(S) : 2;
    const char* const first = static_cast<const char*>(sequences.potentials);
    prefetch_run(first + sequences.potentials_offset(index, t) * bytes, tags * bytes, team);
  }

  // `matrix` is either half of a TransitionMatrix. Callers choose the half in which their own tag
  // is the column, so that neighbouring threads read neighbouring entries.
  __device__ __forceinline__ S matrix_entry(const void* matrix, int row, int column) const {
    return load(static_cast<const S*>(matrix) + row * int(sequences.padded_tags) + column);
  }

  // Reads one of the job's untyped arrays.
  __device__ __forceinline__ S element(const void* array, int64_t i) const {
    return load(static_cast<const S*>(array) + i);
  }

 private:
  // The CRF loss does not wait for the GPU to check lengths that lie there, so they are checked
  // here. Viterbi has checked its own.
  __device__ __forceinline__ int64_t length_of(int64_t sequence) const {
    if (sequence >= sequences.batch) return 0;
    if (!sequences.lengths) return sequences.steps;
    const int64_t steps = load(sequences.lengths + sequence);
    const bool fits = steps >= 0 && steps <= sequences.steps;
    TPO_DEVICE_CHECK(fits, "crf_loss: lengths should hold numbers from 0 to the number of steps");
    return fits ? steps : 0;
  }
};

// A value for each of a thread's tags. A single one stays in a register, and several go to memory.
template <class S, bool HasOneTag>
struct TagValues {
  S* memory;  // with an entry for each tag
  S only = 0;

  __device__ __forceinline__ S get(int tag) const { return HasOneTag ? only : load(memory + tag); }

  __device__ __forceinline__ void set(int tag, S value) {
    if constexpr (HasOneTag) {
      only = value;
    } else {
      store(memory + tag, value);
    }
  }
};

}  // namespace tpo::cuda
