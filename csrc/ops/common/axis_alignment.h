// Paddle's axis rule for broadcasting. The operand with fewer dimensions is lined up with the other
// starting at dimension `axis`, or at their ends if `axis` is -1. Sizes of 1 then broadcast.
//
// Python's align() is the twin of this for symbolic shapes, and raises the same errors.
#pragma once

#include "ops/common/call.h"

namespace tpo::ops {

struct AxisAlignment {
  at::DimVector shape;  // of the result
  // The dimension of the result at which each operand starts.
  int64_t x_first_dim = 0;
  int64_t y_first_dim = 0;

  AxisAlignment(const Call& call, at::IntArrayRef x, at::IntArrayRef y, int64_t axis) {
    const bool y_is_shorter = y.size() <= x.size();
    const at::IntArrayRef longer = y_is_shorter ? x : y;
    at::IntArrayRef shorter = y_is_shorter ? y : x;
    shape.assign(longer.begin(), longer.end());
    if (x == y) return;

    const int64_t rank = longer.size();
    const int64_t first_dim = axis == -1 ? rank - shorter.size() : axis;
    const auto fits = [&] { return first_dim <= rank - int64_t(shorter.size()); };
    // If the ranks differ, trailing sizes of 1 that would lie past the last dimension are dropped.
    while (x.size() != y.size() && !fits() && shorter.size() > 1 && shorter.back() == 1) {
      shorter = shorter.slice(0, shorter.size() - 1);
    }
    TORCH_CHECK_VALUE(first_dim >= 0 && fits(), call.name, ": axis should be -1 or from 0 to ",
                      rank - shorter.size(), " for x of shape ", as_tuple(x), " and y of shape ",
                      as_tuple(y), ", but got ", axis);
    for (size_t d = 0; d < shorter.size(); ++d) {
      int64_t& size = shape[first_dim + d];
      if (size == 1) size = shorter[d];
      TORCH_CHECK_VALUE(shorter[d] == size || shorter[d] == 1, call.name, ": x of shape ",
                        as_tuple(x), " and y of shape ", as_tuple(y), " do not line up at axis ",
                        axis, ": size ", shorter[d], " meets size ", size, "; pass the axis of ",
                        as_tuple(longer), " at which ", as_tuple(shorter), " starts");
    }
    if (y_is_shorter) {
      y_first_dim = first_dim;
    } else {
      x_first_dim = first_dim;
    }
  }

 private:
  // A shape as Python prints it.
  static std::string as_tuple(at::IntArrayRef shape) {
    return c10::str("(", c10::Join(", ", shape), shape.size() == 1 ? ",)" : ")");
  }
};

}  // namespace tpo::ops
