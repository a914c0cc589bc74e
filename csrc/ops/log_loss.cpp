// log_loss and its backward, which run the formula in math/log_loss.h.
#include "math/log_loss.h"

#include "ops/common/loss.h"

namespace tpo::ops {

Tensor log_loss(const Tensor& input, const Tensor& label, double epsilon, int64_t reduction,
                bool widen) {
  Call call("log_loss", {&input, &label});
  return PointwiseLoss(call, {&input}, label, reduction)
      .forward(math::LogLoss{{}, epsilon}, {input, label}, widen);
}

Tensor log_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& label,
                         double epsilon, int64_t reduction) {
  Call call("log_loss_backward", {&input, &label, &grad});
  return PointwiseLoss(call, {&input}, label, reduction)
      .backward(math::LogLoss{{}, epsilon}, {grad, input, label});
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<log_loss>(
      m,
      "log_loss(Tensor input, Tensor label, float epsilon, int reduction, bool widen) -> Tensor");
  define<log_loss_backward>(m,
                            "log_loss_backward(Tensor grad, Tensor input, Tensor label,"
                            " float epsilon, int reduction) -> Tensor");
}

}  // namespace tpo::ops
