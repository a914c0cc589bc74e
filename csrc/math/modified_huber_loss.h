// With z = input for a positive label and -input for a negative one, the loss is
//
//   -4 z         for z < -1
//   (1 - z)^2    for z from -1 to 1
//   0            for z > 1
#pragma once

#include "math/formula.h"

namespace tpo::math {

struct ModifiedHuber : Formula<2> {
  static constexpr bool kChecksLabels = true;
  static constexpr int kLabelInput = 1;

  static TPO_INLINE const char* bad_label_message() {
    return "modified_huber_loss: label should hold 1 for a positive and 0 or -1 for a negative";
  }

  template <class V>
  static TPO_INLINE V sign(V label) {
    return where(label == V(1), V(1), V(-1));
  }

  template <class V>
  TPO_INLINE auto rejects(V, V label) const {
    return (label != V(0)) & (label * label != V(1));
  }

  template <class V>
  TPO_INLINE V operator()(V input, V label) const {
    const V z = input * sign(label);
    const V hinge = at_least(V(1) - z, V(0));
    return where(z < V(-1), V(-4) * z, hinge * hinge);
  }

  // Clamping 1 - z to [0, 2] gives all three pieces of the slope.
  template <class V>
  TPO_INLINE V grad(V grad, V input, V label) const {
    const V label_sign = sign(label);
    const V hinge = at_most(at_least(V(1) - input * label_sign, V(0)), V(2));
    return hinge * (V(-2) * label_sign) * grad;
  }
};

}  // namespace tpo::math
