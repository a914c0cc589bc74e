// The CRF for a batch with few tags, where each SIMD lane takes a sequence of its own.
//
// With so few pairs of tags, each gets its own exponential, as in the usual recursion. So nothing
// underflows, and no tag is remote. The loss and the gradient are those of math/crf.h, but alpha is
// less the largest of all tags.
//
// A *group* is the sequences of one Step. The history holds only their alpha, as (groups, steps,
// tags, lanes). A lane's alpha stays as it is where its sequence has no step.
#pragma once

#include "cpu/crf/recursion.h"

namespace tpo::CPU_CAPABILITY {

// Whether that is faster than a tag in each lane. It depends on the shape alone.
template <class S>
bool goes_across_sequences(const CrfSequences& job) {
  constexpr int64_t kMostPairsForEachSequence = 10;
  const bool history_has_room = 2 * job.batch >= kStep<S>;
  return history_has_room &&
         job.tags * job.tags <= kMostPairsForEachSequence * min(job.batch, kStep<S>);
}

template <class S>
void loss_across_sequences(const CrfLossJob& job, Context& context);

template <class S>
void grad_across_sequences(const CrfGradJob& job, Context& context);

}  // namespace tpo::CPU_CAPABILITY
