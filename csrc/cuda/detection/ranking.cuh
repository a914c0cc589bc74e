// Filtering, selecting and sorting a list of candidates in place, in global memory. One block works
// on a list, and every thread of the block must call these functions, except for count_before.
#pragma once

#include "cuda/common/pack.cuh"
#include "math/nms.h"

namespace tpo::cuda {

// A candidate's key is an unsigned number that is larger for a better candidate, in the sense of
// math::BestFirst. From the most significant, its 32-bit words are the score (two words in
// float64), ~label and ~tie_break.
template <class S>
constexpr int kKeyWords = sizeof(S) / 4 + 2;

template <class S>
__device__ __forceinline__ uint32_t key_word(const Candidate<S>& candidate, int word) {
  constexpr int kLabelWord = kKeyWords<S> - 2;
  if (word >= kLabelWord) {
    return ~uint32_t(word == kLabelWord ? candidate.label : candidate.tie_break);
  }
  using Bits = std::conditional_t<sizeof(S) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(S) - 1);
  const Bits bits = same_bits<Bits>(candidate.score + S(0));  // adding 0 turns -0 into 0
  // Floats order as unsigned integers once negative ones are inverted and the rest lifted above.
  const Bits ordered = bits & kSign ? ~bits : bits | kSign;
  const bool is_high_half = sizeof(S) == 8 && word == 0;
  return is_high_half ? uint64_t(ordered) >> 32 : ordered;
}

// The radix select reads a key one digit at a time.
constexpr int kDigitBits = 8;
constexpr int kDigitValues = 1 << kDigitBits;
constexpr uint32_t kDigitMask = kDigitValues - 1;

// The leading digits of a key.
template <class S>
struct KeyPrefix {
  uint32_t digits[kKeyWords<S>] = {};
  uint32_t mask[kKeyWords<S>] = {};  // the bits of `digits` that have been appended

  // 1, 0 or -1, as the candidate's key starts with a larger, the same or a smaller prefix.
  __device__ __forceinline__ int compare(const Candidate<S>& candidate) const {
    int sign = 0;
    // The most significant word comes last, so that it overrules the others.
#pragma unroll
    for (int w = kKeyWords<S> - 1; w >= 0; --w) {
      const uint32_t leading = key_word(candidate, w) & mask[w];
      if (leading != digits[w]) sign = leading > digits[w] ? 1 : -1;
    }
    return sign;
  }

  __device__ __forceinline__ void append(int word, int shift, uint32_t digit) {
    // The loop keeps the indices constant, and so the arrays in registers.
#pragma unroll
    for (int w = 0; w < kKeyWords<S>; ++w) {
      if (w == word) {
        digits[w] |= digit << shift;
        mask[w] |= kDigitMask << shift;
      }
    }
  }
};

// Moves the candidates that pass to the front of the list, in any order, and returns their number.
template <class S, class Predicate>
__device__ __forceinline__ int compact(Candidate<S>* list, int count, const Predicate& passes) {
  __shared__ int passed;
  __syncthreads();
  if (threadIdx.x == 0) passed = 0;
  for (int64_t first = 0; first < count; first += kThreads) {
    const int64_t i = first + threadIdx.x;
    const Candidate<S> candidate = load(list + min<int64_t>(i, count - 1));
    __syncthreads();  // every thread has read its candidate before any is overwritten
    if (i < count && passes(candidate)) store(list + atomicAdd(&passed, 1), candidate);
  }
  __syncthreads();
  return passed;
}

// Moves the best `k` candidates to the front of the list, in any order, and returns their number.
//
// This is a radix select. It builds the key of the best candidate that is left out, from its most
// significant digit. Candidates above the prefix so far are in, those below it are out, and those
// that match it are undecided. Each pass counts the undecided by their next digit, and admits whole
// buckets from the top for as long as they fit. The first that does not fit extends the prefix.
// No two keys are equal, so in the end exactly k candidates are above the prefix.
template <class S>
__device__ __forceinline__ int select_best(Candidate<S>* list, int count, int64_t k) {
  static_assert(kThreads == kDigitValues, "each thread clears one bucket of the histogram");
  static_assert(kDigitBits == 8, "a word has four digits");
  if (count <= k) return count;
  __shared__ int histogram[kDigitValues];
  __shared__ int next_digit, next_vacancies;  // from thread 0 to the block
  KeyPrefix<S> prefix;
  int vacancies = k;
#pragma unroll 1
  for (int pass = 0; pass < 4 * kKeyWords<S> && vacancies > 0; ++pass) {
    const int word = pass >> 2;
    const int shift = 32 - kDigitBits - kDigitBits * (pass & 3);
    histogram[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < count; i += kThreads) {
      const Candidate<S> candidate = load(list + i);
      if (prefix.compare(candidate) == 0) {
        atomicAdd(&histogram[(key_word(candidate, word) >> shift) & kDigitMask], 1);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      // The undecided outnumber the vacancies, so some bucket does not fit.
      int digit = kDigitValues - 1;
      for (; histogram[digit] <= vacancies; --digit) vacancies -= histogram[digit];
      next_digit = digit;
      next_vacancies = vacancies;
    }
    __syncthreads();
    prefix.append(word, shift, next_digit);
    vacancies = next_vacancies;
  }
  return compact(list, count,
                 [&](const Candidate<S>& candidate) { return prefix.compare(candidate) > 0; });
}

// A bitonic sort, which merges sorted sublists of 1, 2, 4, ... candidates in pairs. A merge first
// compares each candidate with its mirror image in the other sublist, and then with the one `gap`
// away, for halving gaps. In this form every comparison moves the earlier candidate to the lower
// index. Padding to a power of two would thus never move, so its comparisons are simply skipped.
template <class S, class Before>
__device__ __forceinline__ void sort(Candidate<S>* list, int count, const Before& before) {
#pragma unroll 1
  for (int64_t sorted_size = 1; sorted_size < count; sorted_size *= 2) {
#pragma unroll 1
    for (int64_t gap = sorted_size; gap > 0; gap >>= 1) {
      __syncthreads();
      for (int64_t pair = threadIdx.x;; pair += kThreads) {
        const int64_t low = 2 * pair - (pair & (gap - 1));  // `pair` with a 0 inserted at bit `gap`
        const bool mirrors = gap == sorted_size;
        const int64_t high = low ^ (mirrors ? 2 * sorted_size - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const Candidate<S> a = load(list + low);
        const Candidate<S> b = load(list + high);
        if (before(b, a)) {
          store(list + low, b);
          store(list + high, a);
        }
      }
    }
  }
  __syncthreads();
}

// How many candidates of a sorted list come before `candidate`. One thread finds it alone, by a
// binary search.
template <class S, class Before>
__device__ __forceinline__ int count_before(const Candidate<S>* list, int count,
                                            const Candidate<S>& candidate, const Before& before) {
  int low = 0;
  int high = count;
  while (low < high) {
    const int middle = low + ((high - low) >> 1);
    if (before(load(list + middle), candidate)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace tpo::cuda
