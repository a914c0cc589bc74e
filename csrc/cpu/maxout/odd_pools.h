// Takes apart contiguous pools of a small odd size.
//
// A vector of such pools fills Groups vectors. An odd size shares no factor with the number of
// lanes, so one member of each pool lies in a lane of its own. Selects therefore collect those in
// one vector, and a single permutation puts them in order.
#pragma once

#include "cpu/common/vec.h"

namespace tpo::CPU_CAPABILITY {

template <class S, int Groups>
class OddPools {
  using Bits = at::vec::int_same_size_t<S>;
  static constexpr int kWords = sizeof(Vec<S>) / 4;
  static constexpr int kWordsInLane = sizeof(S) / 4;

 public:
  // One member of each pool. `vectors` holds the pools.
  static TPO_INLINE Vec<S> member(const Vec<S>* vectors, int number) {
    Vec<S> collected = vectors[0];
#pragma GCC unroll 8
    for (int k = 1; k < Groups; ++k) {
      collected = select_lanes(Vec<S>::loadu(kTables.masks[number][k]), vectors[k], collected);
    }
    return permute(collected, kTables.sources[number]);
  }

 private:
  struct Tables {
    Bits masks[Groups][Groups][kLanes<S>];  // for each member, its lanes in each vector
    int32_t sources[Groups][kWords];        // for each member, where each 32-bit word comes from
  };

  static constexpr Tables kTables = [] {
    Tables tables = {};
    for (int element = 0; element < Groups * kLanes<S>; ++element) {
      const int pool = element / Groups, member = element % Groups;
      const int vector = element / kLanes<S>, lane = element % kLanes<S>;
      tables.masks[member][vector][lane] = -1;
      for (int word = 0; word < kWordsInLane; ++word) {
        tables.sources[member][pool * kWordsInLane + word] = lane * kWordsInLane + word;
      }
    }
    return tables;
  }();

  static TPO_INLINE Vec<S> permute(const Vec<S>& vector, const int32_t* sources) {
    using Words = Vec<int32_t>;
#if defined(CPU_CAPABILITY_AVX512)
    const Words words =
        _mm512_permutexvar_epi32(Words::loadu(sources), __builtin_bit_cast(__m512i, vector));
    return __builtin_bit_cast(Vec<S>, words);
#elif defined(CPU_CAPABILITY_AVX2)
    const Words words =
        _mm256_permutevar8x32_epi32(__builtin_bit_cast(__m256i, vector), Words::loadu(sources));
    return __builtin_bit_cast(Vec<S>, words);
#else
    int32_t from[Words::size()], to[Words::size()];
    vector.store(from);
    for (int word = 0; word < kWords; ++word) to[word] = from[sources[word]];
    return Vec<S>::loadu(to);
#endif
  }
};

}  // namespace tpo::CPU_CAPABILITY
