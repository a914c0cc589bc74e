// sigmoid_focal_loss and its backward. The formula is in math/sigmoid_focal_loss.h.
#include "math/sigmoid_focal_loss.h"

#include "ops/common/loss.h"

namespace tpo::ops {

Tensor sigmoid_focal_loss(const Tensor& logit, const Tensor& label,
                          const OptionalTensor& normalizer, double alpha, double gamma,
                          int64_t reduction, bool widen) {
  Call call("sigmoid_focal_loss", {&logit, &label, pointer(normalizer)});
  if (pointer(normalizer)) call.expect_shape(*normalizer, {}, "normalizer");
  return PointwiseLoss(call, {&logit}, label, reduction)
      .forward(math::SigmoidFocal{{}, alpha, gamma}, {logit, label, normalizer}, widen);
}

Tensor sigmoid_focal_loss_backward(const Tensor& grad, const Tensor& logit, const Tensor& label,
                                   const OptionalTensor& normalizer, double alpha, double gamma,
                                   int64_t reduction) {
  Call call("sigmoid_focal_loss_backward", {&logit, &label, &grad, pointer(normalizer)});
  if (pointer(normalizer)) call.expect_shape(*normalizer, {}, "normalizer");
  return PointwiseLoss(call, {&logit}, label, reduction)
      .backward(math::SigmoidFocal{{}, alpha, gamma}, {grad, logit, label, normalizer});
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<sigmoid_focal_loss>(m,
                             "sigmoid_focal_loss(Tensor logit, Tensor label, Tensor? normalizer,"
                             " float alpha, float gamma, int reduction, bool widen) -> Tensor");
  define<sigmoid_focal_loss_backward>(
      m,
      "sigmoid_focal_loss_backward(Tensor grad, Tensor logit, Tensor label, Tensor? normalizer,"
      " float alpha, float gamma, int reduction) -> Tensor");
}

}  // namespace tpo::ops
