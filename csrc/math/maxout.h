#pragma once

#include "math/primitives.h"

namespace tpo::math {

// The first maximum of a pool keeps its place, and the first NaN beats every number.
template <class V>
TPO_INLINE auto beats(V challenger, V best) {
  return (challenger > best) | ((challenger != challenger) & (best == best));
}

}  // namespace tpo::math
