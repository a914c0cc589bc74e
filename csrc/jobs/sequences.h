// The jobs of Viterbi decoding and of the loss of a linear-chain CRF. math/crf.h defines the model
// and the quantities that are named here.
//
// An array is contiguous and in the type to compute in, unless its comment says otherwise. A
// "padded" array has rows of `padded_tags` entries. Its padding is -inf, the score of a tag that no
// path takes, so that a SIMD loop needs no mask.
#pragma once

#include "core/dtype.h"

namespace tpo {

// A matrix over pairs of tags, stored both ways so that either index can be read contiguously.
struct TransitionMatrix {
  const void* by_source;  // padded; row i holds the transitions out of tag i
  const void* by_target;  // padded; row j holds the transitions into tag j
};

// A batch of sequences, with a score for each tag at each step.
struct Sequences {
  static constexpr int64_t kMaxTags = 4096;  // kernels keep arrays of this size in fast memory
  // A padded row is a multiple of this, and so holds whole vectors in any instruction set.
  static constexpr int64_t kTagAlignment = 32;

  DType dtype;  // of the potentials
  int64_t batch, steps, tags;
  int64_t padded_tags;
  const void* potentials;  // (batch, steps, tags) of `dtype`; only the tags need be contiguous
  int64_t batch_stride, step_stride;
  const int64_t* lengths;  // (batch); null if the CRF has a mask instead
  const void* start;       // padded: each tag's score for being first
  const void* stop;        // padded: each tag's score for being last

  TPO_INLINE int64_t potentials_offset(int64_t sequence, int64_t t) const {
    return sequence * batch_stride + t * step_stride;
  }
};

// Builds the padded tables that the other jobs read, from the model's parameters.
struct TagTablesJob {
  DType dtype;  // the type to compute in
  int64_t tags, padded_tags;
  const void* transitions;  // (tags, tags)
  const void* start;        // (tags), or null for zeros
  const void* stop;         // (tags), or null for zeros

  void* by_source;  // the two halves of a TransitionMatrix
  void* by_target;  // null if it is not needed
  void* padded_start;
  void* padded_stop;
  // Null for Viterbi, whose matrix holds the transitions themselves. For the CRF, the matrix holds
  // the factors.
  void* column_max;
};

// Finds each sequence's best path and its score.
struct ViterbiJob : Sequences {
  TransitionMatrix transitions;
  const void* max_transition;  // one number, read only to learn whether any transition is NaN
  int64_t max_length;          // of the sequences
  void* scores;                // (batch)
  int64_t* paths;              // (batch, max_length); 0 past a sequence's end
};

// What the forward and the backward of the CRF share.
struct CrfSequences : Sequences {
  const uint8_t* mask;       // (batch, steps), with 0 at a step to skip; null if there are lengths
  const void* transitions;   // (tags, tags), as they were given
  const void* column_max;    // padded, but with the lowest finite number
  TransitionMatrix factors;  // their padding is 0, and the forward has no `by_target`
  DType label_dtype;
  const void* labels;  // (batch, steps) of `label_dtype`

  // (batch, steps, 2, tags): each step's `incoming` and then its `alpha`; 0 where there is no step.
  // Forward writes it, and backward reads it.
  void* history;

  // A position numbers the steps of the whole batch.
  TPO_INLINE int64_t position(int64_t sequence, int64_t t) const { return sequence * steps + t; }

  template <class S>
  TPO_INLINE S* incoming(int64_t position) const {
    return static_cast<S*>(history) + position * 2 * tags;
  }
  template <class S>
  TPO_INLINE S* alpha(int64_t position) const {
    return incoming<S>(position) + tags;
  }

  template <class S>
  TPO_INLINE S shifted(int64_t i, int64_t j) const {
    return static_cast<const S*>(transitions)[i * tags + j] - static_cast<const S*>(column_max)[j];
  }
};

struct CrfLossJob : CrfSequences {
  void* losses;  // (batch)
};

// With a null `grad`, it writes the marginals themselves to `grad_potentials`.
struct CrfGradJob : CrfSequences {
  const void* grad;      // of the operator's result
  int64_t grad_stride;   // from one sequence to the next; 0 if the losses were reduced
  int64_t grad_divisor;  // `batch` for a mean, and otherwise 1

  DType grad_dtype;
  void* grad_potentials;  // (batch, steps, tags) of `grad_dtype`
  void* grad_start_stop;  // (batch, 2, tags): each sequence's gradient of start and of stop

  // The gradient of the transitions is a sum over all positions. A segment is a range of
  // segment_size positions. The size follows from the shape alone, so that the sum does not depend
  // on the number of threads. The kernel adds up each segment, and the operator adds up the
  // segments.
  int64_t segments;
  int64_t segment_size;
  // (segments, source tag, target tag), in rows of padded_tags whose padding is left unset. It is
  // null if the transitions need no gradient.
  void* segment_sums;

  // The gradient of one sequence's loss.
  template <class S>
  TPO_INLINE S grad_loss(int64_t sequence) const {
    return grad ? static_cast<const S*>(grad)[sequence * grad_stride] / S(grad_divisor) : S(1);
  }
};

}  // namespace tpo
