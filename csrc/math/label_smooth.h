// label_smooth(label) = (1 - epsilon) * label + epsilon * prior. Without a prior, each of the K
// classes has 1 / K.
#pragma once

#include "math/formula.h"

namespace tpo::math {

struct SmoothUniform : Formula<1> {
  double label_weight;   // 1 - epsilon
  double uniform_share;  // epsilon / K

  template <class V>
  TPO_INLINE V operator()(V label) const {
    return V(label_weight) * label + V(uniform_share);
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

// One entry of a smoothed row, for kernels that start from class indices. It rounds exactly as the
// two formulas above do.
template <class S>
struct Smoother {
  S label_weight;
  S prior_weight;
  S uniform_share;
  const S* prior;  // or null

  Smoother(double epsilon, int64_t classes, const void* prior)
      : label_weight(1 - epsilon),
        prior_weight(epsilon),
        uniform_share(epsilon / classes),
        prior(static_cast<const S*>(prior)) {}

  TPO_INLINE S operator()(S label, int64_t column) const {
    return label_weight * label + (prior ? prior_weight * prior[column] : uniform_share);
  }
};

// Labels of every dtype are read as doubles, which hold any possible class exactly.
TPO_INLINE bool is_class_index(double label, int64_t classes) {
  return label >= 0 && label < double(classes) && label == double(int64_t(label));
}

}  // namespace tpo::math
