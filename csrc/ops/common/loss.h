// The forward and backward of a pointwise loss, around its formula.
//
// A loss takes `reduction` as in at::Reduction. With `widen`, half inputs give a float32 loss.
#pragma once

#include <ATen/core/Reduction.h>

#include "math/formula.h"
#include "ops/common/map.h"

namespace tpo::ops {

inline void check_reduction(const Call& call, int64_t reduction) {
  TORCH_CHECK_VALUE(reduction >= 0 && reduction < at::Reduction::END, call.name,
                    ": reduction should be 0 (none), 1 (mean) or 2 (sum), but got ", reduction);
}

inline at::ScalarType loss_dtype(at::ScalarType dtype, bool widen) {
  return widen ? at::toOpMathType(dtype) : dtype;
}

// Checks a loss's tensors, allocates its results and runs its formula.
class PointwiseLoss {
 public:
  // `scores` are the floating operands. The first gives the shape, and the layout of all results.
  PointwiseLoss(Call& call, std::initializer_list<const Tensor*> scores, const Tensor& label,
                int64_t reduction)
      : call_(call),
        first_score_(**scores.begin()),
        dtype_(first_score_.scalar_type()),
        reduced_(reduction != at::Reduction::None),
        scale_(reduction == at::Reduction::Mean ? 1.0 / first_score_.numel() : 1.0) {
    check_reduction(call, reduction);
    for (const Tensor* score : scores) {
      call.floating(score->scalar_type(), "every score");
      call.expect_shape(*score, first_score_.sizes(), "every score");
      dtype_ = c10::promoteTypes(dtype_, score->scalar_type());
    }
    call.real(label, "label");
    call.expect_shape(label, first_score_.sizes(), "label");
  }

  // `inputs` are in the order that the formula takes them.
  template <class Loss>
  Tensor forward(const Loss& loss, MapOperands inputs, bool widen) {
    const at::ScalarType dtype = loss_dtype(dtype_, widen);
    Tensor out = reduced_ ? call_.empty({}, dtype) : call_.empty_like(first_score_, dtype);
    const Tensor& domain = reduced_ ? first_score_ : out;
    apply_formula(call_, loss, domain, dtype_, inputs, {out}, scale_);
    return out;
  }

  // An uninitialised tensor for a score's gradient.
  OptionalTensor grad_for(const Tensor& score, bool needed = true) const {
    if (!needed) return std::nullopt;
    return call_.empty_like(first_score_, score.scalar_type());
  }

  // The first input is the incoming gradient. `outputs` come from grad_for().
  template <class Loss>
  void backward(const Loss& loss, MapOperands inputs, MapOperands outputs) {
    const Tensor& grad = *inputs.begin()->tensor;
    call_.floating(grad.scalar_type(), "grad");
    call_.expect_shape(grad, reduced_ ? at::IntArrayRef{} : first_score_.sizes(), "grad");
    // One pass writes all the gradients. They share a layout, so any of them can be the domain.
    for (const MapOperand& output : outputs) {
      if (!output.tensor) continue;
      const Tensor& domain = *output.tensor;
      const math::LossGrad<Loss> formula{{}, loss, scale_};
      apply_formula(call_, formula, domain, dtype_, inputs, outputs);
      return;
    }
  }

  // For a loss of one score.
  template <class Loss>
  Tensor backward(const Loss& loss, MapOperands inputs) {
    const OptionalTensor grad_score = grad_for(first_score_);
    backward(loss, inputs, {grad_score});
    return *grad_score;
  }

 private:
  Call& call_;
  const Tensor& first_score_;
  at::ScalarType dtype_;  // of all scores, promoted
  const bool reduced_;
  const double scale_;
};

}  // namespace tpo::ops
