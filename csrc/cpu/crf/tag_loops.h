// The SIMD loops over tags that Viterbi and the CRF share. Each lane takes one tag.
// Step, kStep and load_step refer to SIMD vectors, not to the steps of a sequence.
//
// A *covered* array has an entry for each tag, and then enough padding to fill its last vector.
#pragma once

#include "cpu/common/convert.h"
#include "cpu/common/heap_array.h"
#include "cpu/common/lane_bits.h"
#include "math/crf.h"

namespace tpo::CPU_CAPABILITY {

// Consecutive tags that are computed on together. A whole block fills a Step. The tags that are
// left over form narrow blocks of one vector, which fills both halves of the Step. The compiler
// then drops the work on the second half.
template <class S, bool IsWhole>
struct TagBlock {
  using V = Step<S>;

  int64_t first;
  int64_t count;

  // These two are for covered arrays.
  TPO_INLINE V load(const S* array) const {
    if constexpr (IsWhole) return load_step(array + first);
    return twice(Vec<S>::loadu(array + first));
  }

  TPO_INLINE void store(S* array, const V& values) const {
    if constexpr (IsWhole) return store_step(array + first, values);
    values.lo.store(array + first);
  }

  // These two are for arrays that end with the last tag.
  TPO_INLINE V read(const S* array, S padding) const {
    if constexpr (IsWhole) return load(array);
    const Vec<S> is_tag = lane_numbers<S>().lo < Vec<S>(count);
    return twice(select_lanes(is_tag, Vec<S>::loadu(array + first, count), Vec<S>(padding)));
  }

  TPO_INLINE void write(S* array, const V& values) const {
    if constexpr (IsWhole) return store(array, values);
    values.lo.store(array + first, count);
  }

  // The mask of one tag's lane.
  TPO_INLINE V is(int64_t tag) const {
    return (IsWhole ? lane_numbers<S>() : twice(lane_numbers<S>().lo)) == V(tag - first);
  }

  // Adds each tag's value, and each of the padding, to some lane of `sums`.
  TPO_INLINE void add_to(Vec<S>& sums, const V& values) const {
    sums = sums + (IsWhole ? values.lo + values.hi : values.lo);
  }

  // The tags at which a mask is set, as bits that count from `first`.
  TPO_INLINE uint32_t bits(const V& mask) const {
    return IsWhole ? lane_bits(mask) : lane_bits(mask) & ((uint32_t{1} << count) - 1);
  }

 private:
  static TPO_INLINE V twice(const Vec<S>& vector) { return {vector, vector}; }
};

// Calls body(block) for each TagBlock of the tags [begin, end).
template <class S, class Body>
TPO_INLINE void for_each_tag_block(int64_t begin, int64_t end, const Body& body) {
  int64_t j = begin;
  for (; j + kStep<S> <= end; j += kStep<S>) body(TagBlock<S, true>{j, kStep<S>});
  for (; j < end; j += kLanes<S>) body(TagBlock<S, false>{j, min(kLanes<S>, end - j)});
}

template <class S>
struct TagLoops {
  using V = Step<S>;

  const Sequences& sequences;
  const int64_t tags = sequences.tags;
  const int64_t covered_tags = round_up(tags, kLanes<S>);

  static const S* typed(const void* values) { return static_cast<const S*>(values); }

  template <class Body>
  TPO_INLINE void for_each_block(const Body& body) const {
    for_each_tag_block<S>(0, tags, body);
  }

  // A step's potentials, where they lie if their type allows, and otherwise converted in `buffer`.
  TPO_INLINE const S* potentials(int64_t sequence, int64_t t, S* buffer) const {
    const int64_t offset = sequences.potentials_offset(sequence, t);
    if (sequences.dtype == Types::of<S>) return typed(sequences.potentials) + offset;
    gather(buffer, sequences.potentials, sequences.dtype, offset, tags);
    return buffer;
  }

  // The maximum over j of a[j] + b[j], for covered arrays. A NaN is ignored.
  TPO_INLINE S max_of_sums(const S* a, const S* b) const {
    V maxima(-INFINITY);
    for_each_block([&](auto block) TPO_LAMBDA {
      maxima = math::update_max(maxima, block.load(a) + block.load(b));
    });
    return max_lane(maxima);
  }

  // An estimate of one step's work, in the elements that parallel() counts.
  int64_t step_cost() const {
    constexpr int64_t kFixedCost = 128;
    constexpr int64_t kTagPairsPerElement = 8;  // a pair takes only one multiply-add
    return kFixedCost + tags * covered_tags / kTagPairsPerElement;
  }
};

}  // namespace tpo::CPU_CAPABILITY
