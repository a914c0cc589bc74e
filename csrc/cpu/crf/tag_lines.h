// Lines of one number for each tag, padded to whole steps, and their products with a matrix.
#pragma once

#include "cpu/common/convert.h"
#include "math/crf.h"

namespace tpo::CPU_CAPABILITY {

template <class S>
struct alignas(64) TagLine {
  S data[Chains::kMaxTags + Chains::kPadding];
};

template <class S>
struct TagLines {
  using V = Step<S>;

  const Chains& chains;
  const int64_t tags = chains.tags, padded = round_up(tags, kStep<S>);

  static const S* typed(const void* values) { return static_cast<const S*>(values); }

  const S* line_of(const void* matrix, int64_t tag) const {
    return typed(matrix) + tag * chains.pitch;
  }

  template <class Body>
  TPO_INLINE void for_steps(const Body& body) const {
    for (int64_t j = 0; j < padded; j += kStep<S>) body(j);
  }

  // Leaves the padding as it is. It stores whole vectors, since the loads that follow would stall
  // on smaller or overlapping stores.
  TPO_INLINE void read_line(S* to, const S* from) const {
    const int64_t whole = tags / kLanes<S> * kLanes<S>, rest = tags - whole;
    for (int64_t j = 0; j < whole; j += kLanes<S>) Vec<S>::loadu(from + j).store(to + j);
    if (rest == 0) return;
    const Vec<S> is_tag = lane_numbers<S>().lo < Vec<S>(rest);
    Vec<S>::blendv(Vec<S>::loadu(to + whole), Vec<S>::loadu(from + whole, rest), is_tag)
        .store(to + whole);
  }

  TPO_INLINE void read_potentials(S* to, int64_t b, int64_t t) const {
    if (chains.dtype == Types::of<S>) {
      return read_line(to, typed(chains.potentials) + chains.at(b, t));
    }
    gather(to, chains.potentials, chains.dtype, chains.at(b, t), tags);
  }

  TPO_INLINE S largest_sum(const S* a, const S* b) const {
    V best(-INFINITY);
    for_steps([&](int64_t j) { best = math::higher(best, load_step(a + j) + load_step(b + j)); });
    return max_lane(best);
  }

  // out[j] = the fold of combine(so_far, factors[i], matrix[i, j]) over i, up to a whole vector.
  template <class Combine>
  TPO_INLINE void fold(S* out, const S* factors, const void* matrix, S first,
                       const Combine& combine) const {
    const auto columns = [&]<int Vectors>(int64_t j) TPO_LAMBDA {
      Vec<S> so_far[Vectors];
      std::fill_n(so_far, Vectors, Vec<S>(first));
      const S* line = typed(matrix) + j;
      for (int64_t i = 0; i < tags; ++i, line += chains.pitch) {
        const Vec<S> factor(factors[i]);
#pragma GCC unroll 8
        for (int k = 0; k < Vectors; ++k) {
          so_far[k] = combine(so_far[k], factor, Vec<S>::loadu(line + k * kLanes<S>));
        }
      }
      for (int k = 0; k < Vectors; ++k) so_far[k].store(out + j + k * kLanes<S>);
      return Vectors * kLanes<S>;
    };
    for (int64_t j = 0; j < tags;) {
      const int64_t left = ceil_div(tags - j, kLanes<S>);
      j += left >= 8   ? columns.template operator()<8>(j)
           : left >= 4 ? columns.template operator()<4>(j)
           : left >= 2 ? columns.template operator()<2>(j)
                       : columns.template operator()<1>(j);
    }
  }

  // What a sequence may take, in elements.
  int64_t cost() const { return chains.steps * (256 + tags * padded / 8); }
};

}  // namespace tpo::CPU_CAPABILITY
