// Which member of a pool wins: the first NaN if there is one, and otherwise the first maximum.
#pragma once

#include "math/primitives.h"

namespace tpo::math {

// Whether a later member replaces the best one so far.
template <class V>
TPO_INLINE auto beats(V challenger, V best) {
  return (challenger > best) | ((challenger != challenger) & (best == best));
}

// The opposite of beats(challenger, best), in fewer instructions.
template <class V>
TPO_INLINE auto stays_best(V best, V challenger) {
  return (challenger <= best) | (best != best);
}

}  // namespace tpo::math
