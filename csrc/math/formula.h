// What the map loop (see jobs/map.h) expects of a formula, and two formulas that operators share.
//
// A formula is a struct that holds an operator's options and computes one element:
//
//   template <class V> V operator()(V input, ...) const    returns a Pair<V> for two outputs
//
// It derives from Formula, and hides those of its constants that do not fit. It is an aggregate,
// so it is built as Name{{}, options...}, where {} stands for the empty base.
//
// A loss also has grad(grad, inputs...), which returns the gradient of each differentiable input.
#pragma once

#include "math/primitives.h"

namespace tpo::math {

constexpr int kNoInput = -1;

template <int Inputs, int Outputs = 1>
struct Formula {
  static constexpr int kInputs = Inputs;
  static constexpr int kOutputs = Outputs;
  // If set, rejects(inputs...) gives a mask of the invalid elements, and bad_label_message() the
  // error for them.
  static constexpr bool kChecksLabels = false;
  // How many values the grad() of a loss returns.
  static constexpr int kGrads = 1;
  // Whether a summed output may keep some dimensions. If not, it is always a single number.
  static constexpr bool kSumsToShape = false;

  // The rest only choose faster code.

  // The input that is often int64 or bool. Every loss has one.
  static constexpr int kLabelInput = kNoInput;
  // The input that always has one element.
  static constexpr int kScalarInput = kNoInput;
  // Whether inputs are often broadcast.
  static constexpr bool kBroadcasts = false;
  // Whether ordinary inputs make tiny exponentials. The CPU then flushes denormals to 0.
  static constexpr bool kUnderflows = false;
  // The usual case is the value that an option nearly always has, such as gamma = 2. If this is
  // set, is_usual() tests for it, and usual() returns a copy of the formula with that value as a
  // literal, so that the compiler removes the branches on it.
  static constexpr bool kHasUsualCase = false;
};

// The gradient of a loss, as a formula. Its inputs are the incoming gradient and then the loss's.
template <class Loss>
struct LossGrad : Formula<Loss::kInputs + 1, Loss::kGrads> {
  static constexpr int kLabelInput = Loss::kLabelInput + 1;
  static constexpr int kScalarInput =
      Loss::kScalarInput == kNoInput ? kNoInput : Loss::kScalarInput + 1;
  static constexpr bool kHasUsualCase = Loss::kHasUsualCase;
  static constexpr bool kUnderflows = Loss::kUnderflows;

  Loss loss;
  double scale;  // 1 / N for a mean, and otherwise 1

  TPO_INLINE bool is_usual() const { return loss.is_usual(); }
  TPO_INLINE LossGrad usual() const { return {{}, loss.usual(), scale}; }

  template <class V, class... Inputs>
  TPO_INLINE auto operator()(V grad, Inputs... inputs) const {
    return loss.grad(grad * V(scale), inputs...);
  }
};

// x * factor. With a summed output it is also the plain sum over any dimensions.
struct Scale : Formula<1> {
  static constexpr bool kSumsToShape = true;

  double factor;

  template <class V>
  TPO_INLINE V operator()(V x) const {
    return x * V(factor);
  }
};

}  // namespace tpo::math
