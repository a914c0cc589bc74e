#pragma once

#include "math/primitives.h"

namespace tpo::math {

struct SmoothUniform : Formula<1> {
  double keep;   // 1 - epsilon
  double share;  // epsilon / K

  template <class V>
  TPO_INLINE V operator()(V label) const {
    return V(keep) * label + V(share);
  }
};

struct SmoothPrior : Formula<2> {
  static constexpr bool kBroadcasts = true;

  double epsilon;

  template <class V>
  TPO_INLINE V operator()(V label, V prior) const {
    return V(1 - epsilon) * label + V(epsilon) * prior;
  }
};

// One entry of a smoothed row, with the bits of the two formulas above.
template <class S>
struct Smoother {
  S keep, share;   // without a prior, the share is epsilon / K
  const S* prior;  // or null

  Smoother(double epsilon, int64_t classes, const void* prior)
      : keep(1 - epsilon),
        share(prior ? epsilon : epsilon / classes),
        prior(static_cast<const S*>(prior)) {}

  TPO_INLINE S operator()(S label, int64_t column) const {
    return keep * label + (prior ? share * prior[column] : share);
  }
};

// Labels of every dtype are read as doubles, which hold any possible class exactly.
TPO_INLINE bool is_class_index(double label, int64_t classes) {
  return label >= 0 && label < double(classes) && label == double(int64_t(label));
}

}  // namespace tpo::math
