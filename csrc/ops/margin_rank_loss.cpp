// margin_rank_loss and its backward, which run the formula in math/margin_rank_loss.h.
#include "math/margin_rank_loss.h"

#include "ops/common/loss.h"

namespace tpo::ops {

Tensor margin_rank_loss(const Tensor& left, const Tensor& right, const Tensor& label, double margin,
                        int64_t reduction, bool widen) {
  Call call("margin_rank_loss", {&left, &right, &label});
  return PointwiseLoss(call, {&left, &right}, label, reduction)
      .forward(math::MarginRank{{}, margin}, {left, right, label}, widen);
}

GradPair margin_rank_loss_backward(const Tensor& grad, const Tensor& left, const Tensor& right,
                                   const Tensor& label, double margin, int64_t reduction,
                                   bool need_left, bool need_right) {
  Call call("margin_rank_loss_backward", {&left, &right, &label, &grad});
  PointwiseLoss loss(call, {&left, &right}, label, reduction);
  const OptionalTensor grad_left = loss.grad_for(left, need_left);
  const OptionalTensor grad_right = loss.grad_for(right, need_right);
  loss.backward(math::MarginRank{{}, margin}, {grad, left, right, label}, {grad_left, grad_right});
  return {grad_left, grad_right};
}

TORCH_LIBRARY_FRAGMENT(torch_paddle_ops, m) {
  define<margin_rank_loss>(m,
                           "margin_rank_loss(Tensor left, Tensor right, Tensor label, float margin,"
                           " int reduction, bool widen) -> Tensor");
  define<margin_rank_loss_backward>(
      m,
      "margin_rank_loss_backward(Tensor grad, Tensor left, Tensor right, Tensor label,"
      " float margin, int reduction, bool need_left, bool need_right) -> (Tensor?, Tensor?)");
}

}  // namespace tpo::ops
