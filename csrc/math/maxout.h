#pragma once

#include "math/primitives.h"

namespace tpo::math {

// The first maximum of a pool keeps its place, and the first NaN beats every number.
template <class V>
TPO_INLINE auto beats(V challenger, V best) {
  return (challenger > best) | ((challenger != challenger) & (best == best));
}

// The opposite, in fewer instructions.
template <class V>
TPO_INLINE auto holds(V best, V challenger) {
  return (challenger <= best) | (best != best);
}

}  // namespace tpo::math
