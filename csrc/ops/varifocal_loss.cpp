// varifocal_loss and its backward, which run the formula in math/varifocal_loss.h.
#include "math/varifocal_loss.h"

#include "ops/common/loss.h"

namespace tpo::ops {
namespace {

// Checks the optional label, and builds the formula.
math::Varifocal varifocal_formula(const Call& call, const Tensor& input,
                                  const OptionalTensor& label, double alpha, double gamma,
                                  bool logits) {
  if (pointer(label)) {
    call.real(*label, "label");
    call.expect_shape(*label, input.sizes(), "label");
  }
  return {{}, alpha, gamma, logits, /*has_label=*/pointer(label) != nullptr};
}

}  // namespace

Tensor varifocal_loss(const Tensor& input, const Tensor& target, const OptionalTensor& label,
                      double alpha, double gamma, bool logits, int64_t reduction, bool widen) {
  Call call("varifocal_loss", {&input, &target, pointer(label)});
  Tensor loss = PointwiseLoss(call, {&input}, target, reduction)
                    .forward(varifocal_formula(call, input, label, alpha, gamma, logits),
                             {input, target, label}, widen);
  TORCH_CHECK_VALUE(!call.bad_label, math::Varifocal::bad_label_message(), ", but got ",
                    first_where(input, input.lt(0).logical_or(input.gt(1))));
  return loss;
}

Tensor varifocal_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& target,
                               const OptionalTensor& label, double alpha, double gamma, bool logits,
                               int64_t reduction) {
  Call call("varifocal_loss_backward", {&input, &target, &grad, pointer(label)});
  return PointwiseLoss(call, {&input}, target, reduction)
      .backward(varifocal_formula(call, input, label, alpha, gamma, logits),
                {grad, input, target, label});
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<varifocal_loss>(m,
                         "varifocal_loss(Tensor input, Tensor target, Tensor? label, float alpha,"
                         " float gamma, bool logits, int reduction, bool widen) -> Tensor");
  define<varifocal_loss_backward>(
      m,
      "varifocal_loss_backward(Tensor grad, Tensor input, Tensor target, Tensor? label,"
      " float alpha, float gamma, bool logits, int reduction) -> Tensor");
}

}  // namespace tpo::ops
