// modified_huber_loss and its backward. The formula is in math/modified_huber_loss.h.
#include "math/modified_huber_loss.h"

#include "ops/common/loss.h"

namespace tpo::ops {

Tensor modified_huber_loss(const Tensor& input, const Tensor& label, int64_t reduction,
                           bool widen) {
  Call call("modified_huber_loss", {&input, &label});
  Tensor loss = PointwiseLoss(call, {&input}, label, reduction)
                    .forward(math::ModifiedHuber{}, {input, label}, widen);
  if (call.bad_label) {
    const Tensor values = label.to(at::kDouble);
    const Tensor bad = values.ne(0).logical_and(values.abs().ne(1));
    TORCH_CHECK_VALUE(false, math::ModifiedHuber::bad_label_message(), ", but got ",
                      first_where(label, bad));
  }
  return loss;
}

Tensor modified_huber_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                                    int64_t reduction) {
  Call call("modified_huber_loss_backward", {&input, &label, &grad});
  return PointwiseLoss(call, {&input}, label, reduction)
      .backward(math::ModifiedHuber{}, {grad, input, label});
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<modified_huber_loss>(
      m, "modified_huber_loss(Tensor input, Tensor label, int reduction, bool widen) -> Tensor");
  define<modified_huber_loss_backward>(
      m,
      "modified_huber_loss_backward(Tensor grad, Tensor input, Tensor label, int reduction)"
      " -> Tensor");
}

}  // namespace tpo::ops
