#pragma once

#include "core/dtype.h"

namespace tpo {

// Sequences of tags. Whatever is not said to have a dtype is dense, in the type to compute in.
struct Chains {
  static constexpr int64_t kMaxTags = 4096;
  static constexpr int64_t kPadding = 32;  // a line of `pitch` holds whole vectors of any width

  // A (tags, pitch) matrix by its `from` tag, and then its transpose.
  struct Matrix {
    const void *by_from, *by_to;
  };

  DType dtype;
  int64_t batch, steps, tags, pitch;
  const void* potentials;  // of `dtype`, with dense tags
  int64_t batch_stride, step_stride;
  const int64_t* lengths;
  Matrix transitions;        // padded with -inf
  const void *start, *stop;  // lines, padded with -inf

  TPO_INLINE int64_t at(int64_t b, int64_t t) const { return b * batch_stride + t * step_stride; }
};

struct ViterbiJob : Chains {
  const void* largest_transition;  // which is NaN if any is
  int64_t width;
  void* scores;
  int64_t* paths;  // (batch, width)
};

// math/crf.h says what these hold. Here `transitions` have had their column's peak subtracted.
struct CrfChains : Chains {
  const void* peaks;  // a line
  Matrix factors;     // exp(transitions)
  DType label_dtype;
  const void* labels;  // (batch, steps)
  void* history;       // (batch, steps, 2, tags): arrival and alpha; 0 past a sequence's end

  template <class S>
  TPO_INLINE S* arrivals(int64_t b, int64_t t) const {
    return static_cast<S*>(history) + (b * steps + t) * 2 * tags;
  }
  template <class S>
  TPO_INLINE S* alphas(int64_t b, int64_t t) const {
    return arrivals<S>(b, t) + tags;
  }
  // The log of the sum over a sequence's last tag. Nothing arrives at step 0, so it is kept there.
  template <class S>
  TPO_INLINE S* closing(int64_t b) const {
    return arrivals<S>(b, 0);
  }
};

struct CrfLossJob : CrfChains {
  const void* given_transitions;  // (tags, tags), with their peaks
  void* losses;
};

struct CrfGradJob : CrfChains {
  const void* weights;    // the gradient of each sequence's loss
  void* grad_potentials;  // dense, of `dtype`
  void* ends;             // (batch, 2, tags): each sequence's gradient of start and of stop
  // The transposed gradient of the transitions, summed over each run of `part_steps` of all steps.
  int64_t parts, part_steps;
  void* partial_sums;  // (parts, tags, pitch), zeroed; null if it is not wanted
};

}  // namespace tpo
