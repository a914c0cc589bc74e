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

// One entry of a smoothed row. `prior` is null for the uniform one.
template <class S>
struct Smoother {
  SmoothUniform uniform;
  SmoothPrior weighted;
  const S* prior;

  Smoother(double epsilon, int64_t classes, const void* prior)
      : uniform{{}, 1 - epsilon, epsilon / classes},
        weighted{{}, epsilon},
        prior(static_cast<const S*>(prior)) {}

  TPO_INLINE S operator()(S label, int64_t column) const {
    return prior ? weighted(label, prior[column]) : uniform(label);
  }
};

// Labels of every dtype are read as doubles, which hold any possible class exactly.
TPO_INLINE bool is_class_index(double label, int64_t classes) {
  return label >= 0 && label < double(classes) && label == double(int64_t(label));
}

}  // namespace tpo::math
