// The forward and backward of a pointwise loss, around its formula.
//
// A loss takes `reduction` as in at::Reduction. With `widen`, half inputs give a float32 loss.
#pragma once

#include <ATen/core/Reduction.h>

#include "math/primitives.h"
#include "ops/common/map.h"

namespace tpo::ops {

inline void check_reduction(const Call& call, int64_t reduction) {
  TORCH_CHECK_VALUE(reduction >= 0 && reduction < at::Reduction::END, call.name,
                    ": reduction should be 0 (none), 1 (mean) or 2 (sum), but got ", reduction);
}

inline at::ScalarType loss_dtype(at::ScalarType dtype, bool widen) {
  return widen ? at::toOpMathType(dtype) : dtype;
}

class PointwiseLoss {
 public:
  // `scores` are the floating operands. The first gives the shape, and the layout of all results.
  PointwiseLoss(Call& call, std::initializer_list<const Tensor*> scores, const Tensor& label,
                int64_t reduction)
      : call_(call),
        lead_(**scores.begin()),
        dtype_(lead_.scalar_type()),
        reduced_(reduction != at::Reduction::None),
        scale_(reduction == at::Reduction::Mean ? 1.0 / lead_.numel() : 1.0) {
    check_reduction(call, reduction);
    for (const Tensor* score : scores) {
      call.floating(score->scalar_type(), "every score");
      call.expect_shape(*score, lead_.sizes(), "every score");
      dtype_ = c10::promoteTypes(dtype_, score->scalar_type());
    }
    call.real(label, "label");
    call.expect_shape(label, lead_.sizes(), "label");
  }

  template <class Loss>
  Tensor forward(const Loss& loss, Places inputs, bool widen) {
    const at::ScalarType dtype = loss_dtype(dtype_, widen);
    Tensor out = reduced_ ? call_.empty({}, dtype) : call_.empty_like(lead_, dtype);
    apply_formula(call_, loss, reduced_ ? lead_ : out, dtype_, inputs, {out}, scale_);
    return out;
  }

  OptionalTensor grad_for(const Tensor& score, bool needed = true) const {
    return needed ? OptionalTensor(call_.empty_like(lead_, score.scalar_type())) : std::nullopt;
  }

  // The first input is the incoming gradient.
  template <class Loss>
  void backward(const Loss& loss, Places inputs, Places outputs) {
    const Tensor& grad = *inputs.begin()->tensor;
    call_.floating(grad.scalar_type(), "grad");
    call_.expect_shape(grad, reduced_ ? at::IntArrayRef{} : lead_.sizes(), "grad");
    for (const Placed& output : outputs) {
      if (!output.tensor) continue;
      const math::LossGrad<Loss> formula{{}, loss, scale_};
      return apply_formula(call_, formula, *output.tensor, dtype_, inputs, outputs);
    }
  }

  // For a loss of one score.
  template <class Loss>
  Tensor backward(const Loss& loss, Places inputs) {
    const OptionalTensor grad_score = grad_for(lead_);
    backward(loss, inputs, {grad_score});
    return *grad_score;
  }

 private:
  Call& call_;
  const Tensor& lead_;
  at::ScalarType dtype_;
  const bool reduced_;
  const double scale_;
};

}  // namespace tpo::ops
