// The SIMD loops over tags that Viterbi and the CRF share. Each lane takes one tag.
// Step, kStep and load_step refer to SIMD vectors, not to the steps of a sequence.
#pragma once

#include "cpu/common/convert.h"
#include "math/crf.h"

namespace tpo::CPU_CAPABILITY {

// One number for each tag. The entries after the last tag are padding, which the loops compute on
// as well, so an array's owner gives them a value that does no harm.
template <class S>
struct alignas(64) TagArray {
  S data[Sequences::kMaxTags + Sequences::kTagAlignment];
};

template <class S>
struct TagLoops {
  using V = Step<S>;

  const Sequences& sequences;
  const int64_t tags = sequences.tags;
  // The entries that a loop covers: the tags, and enough padding to fill the last block of lanes.
  const int64_t covered_tags = round_up(tags, kStep<S>);

  static const S* typed(const void* values) { return static_cast<const S*>(values); }

  // `matrix` is either half of a TransitionMatrix.
  const S* matrix_row(const void* matrix, int64_t tag) const {
    return typed(matrix) + tag * sequences.padded_tags;
  }

  // Calls body(first tag) for each block of tags that fills a V.
  template <class Body>
  TPO_INLINE void for_each_tag_block(const Body& body) const {
    for (int64_t j = 0; j < covered_tags; j += kStep<S>) body(j);
  }

  // Sets the padding too.
  void fill(TagArray<S>& array, S value) const { std::fill_n(array.data, covered_tags, value); }

  // Copies one number for each tag, and leaves the padding as it is. It stores whole vectors, since
  // the loads that follow would stall on smaller or overlapping stores.
  TPO_INLINE void read_tags(TagArray<S>& array, const S* from) const {
    S* const to = array.data;
    const int64_t whole = tags / kLanes<S> * kLanes<S>;
    const int64_t rest = tags - whole;
    for (int64_t j = 0; j < whole; j += kLanes<S>) Vec<S>::loadu(from + j).store(to + j);
    if (rest == 0) return;
    const Vec<S> is_tag = lane_numbers<S>().lo < Vec<S>(rest);
    Vec<S>::blendv(Vec<S>::loadu(to + whole), Vec<S>::loadu(from + whole, rest), is_tag)
        .store(to + whole);
  }

  TPO_INLINE void read_potentials(TagArray<S>& array, int64_t sequence, int64_t t) const {
    const int64_t offset = sequences.potentials_offset(sequence, t);
    if (sequences.dtype == Types::of<S>) {
      read_tags(array, typed(sequences.potentials) + offset);
    } else {
      gather(array.data, sequences.potentials, sequences.dtype, offset, tags);
    }
  }

  // The maximum over j of a[j] + b[j]. A NaN is ignored.
  TPO_INLINE S max_of_sums(const S* a, const S* b) const {
    V maxima(-INFINITY);
    for_each_tag_block(
        [&](int64_t j) { maxima = math::update_max(maxima, load_step(a + j) + load_step(b + j)); });
    return max_lane(maxima);
  }

  // The product of a vector and a matrix, with any operation in place of the multiply-add:
  //
  //   out[j] = initial;  for each tag i:  out[j] = combine(out[j], vector[i], matrix[i, j])
  //
  // It writes `out` up to a whole SIMD vector, which may be short of covered_tags.
  template <class Combine>
  TPO_INLINE void vector_matrix_product(S* out, const S* vector, const void* matrix, S initial,
                                        const Combine& combine) const {
    // Up to eight vectors of columns stay in registers, as independent chains of instructions.
    for (int64_t j = 0; j < tags;) {
      const int64_t vectors_left = ceil_div(tags - j, kLanes<S>);
      if (vectors_left >= 8) {
        j = product_columns<8>(j, out, vector, matrix, initial, combine);
      } else if (vectors_left >= 4) {
        j = product_columns<4>(j, out, vector, matrix, initial, combine);
      } else if (vectors_left >= 2) {
        j = product_columns<2>(j, out, vector, matrix, initial, combine);
      } else {
        j = product_columns<1>(j, out, vector, matrix, initial, combine);
      }
    }
  }

  // An estimate of one sequence's work, in the elements that parallel() counts.
  int64_t sequence_cost() const {
    constexpr int64_t kFixedCostOfStep = 256;
    constexpr int64_t kTagPairsPerElement = 8;  // a pair takes only one multiply-add
    return sequences.steps * (kFixedCostOfStep + tags * covered_tags / kTagPairsPerElement);
  }

 private:
  // Computes `Vectors` vectors of the product from `column` on, and returns the next column.
  template <int Vectors, class Combine>
  TPO_INLINE int64_t product_columns(int64_t column, S* out, const S* vector, const void* matrix,
                                     S initial, const Combine& combine) const {
    Vec<S> totals[Vectors];
    std::fill_n(totals, Vectors, Vec<S>(initial));
    const S* row = typed(matrix) + column;
    for (int64_t i = 0; i < tags; ++i, row += sequences.padded_tags) {
      const Vec<S> element(vector[i]);
#pragma GCC unroll 8
      for (int k = 0; k < Vectors; ++k) {
        totals[k] = combine(totals[k], element, Vec<S>::loadu(row + k * kLanes<S>));
      }
    }
    for (int k = 0; k < Vectors; ++k) totals[k].store(out + column + k * kLanes<S>);
    return column + Vectors * kLanes<S>;
  }
};

}  // namespace tpo::CPU_CAPABILITY
