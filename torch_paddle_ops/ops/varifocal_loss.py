"""Varifocal loss, from logits or from probabilities."""

from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.loss import (
    autocast_widens,
    binary_cross_entropy_with_logits,
    clamp_logit,
    fake_loss,
    reduce_loss,
    reduction_code,
)
from ._support.values import require_of_each


@overridable
def varifocal_loss(
    input: Tensor,
    target: Tensor,
    label: Tensor | None = None,
    alpha: float = 0.75,
    gamma: float = 2.0,
    *,
    use_sigmoid: bool,
    reduction: str = "sum",
) -> Tensor:
    """``(alpha * p^gamma * (1 - label) + target * label) * binary_cross_entropy(p, target)``.

    The gradient flows through the weight too.

    Args:
        input: Logits or probabilities, of any shape.
        target: The score to learn, usually an IoU for a positive and 0 elsewhere.
        label: 1 for a positive and 0 for a negative. By default ``target > 0``.
        alpha: The weight of negatives, 0 or more.
        gamma: How strongly easy negatives are discounted, 0 or more.
        use_sigmoid: True if ``input`` holds logits, as in RT-DETR, and false if it holds
            probabilities, as in PP-YOLOE.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> target = torch.tensor([0.0, 0.5])
        >>> varifocal_loss(torch.zeros(2), target, use_sigmoid=True, reduction="none")
        tensor([0.1300, 0.3466])
    """
    op = "varifocal_loss"
    target = check.score_and_label(op, "input", input, target, label_name="target")
    if label is not None:
        label = check.score_and_label(op, "input", input, label)
    alpha = option.number(op, "alpha", alpha, low=0)
    gamma = option.number(op, "gamma", gamma, low=0)
    option.flag(op, "use_sigmoid", use_sigmoid)
    code = reduction_code(op, reduction)
    return _route(
        input, target, label, alpha, gamma, bool(use_sigmoid), code, autocast_widens(input)
    )


class VarifocalLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        label: Tensor | None,
        alpha: float,
        gamma: float,
        from_logits: bool,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        ctx.save_for_backward(input, target, label)
        ctx.options = (alpha, gamma, from_logits, reduction)
        ctx.widen = widen
        return _kernel(input, target, label, *ctx.options, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        tensors = ctx.saved_tensors
        _, need_target, need_label, *_ = ctx.needs_input_grad
        if need_target or need_label or backward_needs_reference(grad, *tensors):
            args = (*tensors, *ctx.options, ctx.widen)
            return reference_gradients(ctx, grad, varifocal_loss_reference, *args)
        return (_grad_kernel(grad, *tensors, *ctx.options),) + (None,) * 7


def varifocal_loss_reference(
    input: Tensor,
    target: Tensor,
    label: Tensor | None,
    alpha: float,
    gamma: float,
    from_logits: bool,
    reduction: int,
    widen: bool,
) -> Tensor:
    dtype = compute_dtype(input.dtype)
    x, y = input.to(dtype), target.to(dtype)
    positive = (y > 0 if label is None else label).to(dtype)
    if from_logits:
        p, bce = clamp_logit(x).sigmoid(), binary_cross_entropy_with_logits(x, y)
    else:
        p = x * torch.where((x < 0) | (x > 1), torch.nan, 1.0)
        bce = _binary_cross_entropy(p, y)
    weight = alpha * _power(p, gamma) * (1 - positive) + y * positive
    return reduce_loss(weight * bce, reduction, input.dtype, widen)


def _power(p: Tensor, gamma: float) -> Tensor:
    """p ** gamma, with a gradient of 0 where the slope is infinite: at 0, for a power below 1."""
    exponent = p.new_ones(()) * gamma
    is_steep = (p == 0) & (exponent < 1)
    power_of_zero = (exponent == 0).to(p.dtype)
    return torch.where(is_steep, power_of_zero, torch.where(is_steep, 1.0, p) ** gamma)


def _binary_cross_entropy(p: Tensor, y: Tensor) -> Tensor:
    """torch's own has the same bounds, but refuses NaN, and autocast on CUDA."""
    is_saturated = p * (1 - p) < 1e-12
    constant_p = p.detach()
    inner_p = torch.where(is_saturated, constant_p, p)
    bce = (y - 1) * (-inner_p).log1p().clamp(min=-100) - y * inner_p.log().clamp(min=-100)
    # This term is 0, and gives a saturated probability the gradient (p - y) / 1e-12.
    return bce + torch.where(is_saturated, p - constant_p, 0.0) * (constant_p - y) * 1e12


def _check_values(
    input: Tensor,
    target: Tensor,
    label: Tensor | None,
    alpha: float,
    gamma: float,
    from_logits: bool,
    *_: Any,
) -> None:
    if not from_logits:
        rule = "varifocal_loss: with use_sigmoid=False, input should hold probabilities from 0 to 1"
        require_of_each(input, ~((input < 0) | (input > 1)), ValueError, rule)  # NaN passes


def _fake(
    input: Tensor,
    target: Tensor,
    label: Tensor | None,
    alpha: float,
    gamma: float,
    from_logits: bool,
    reduction: int,
    widen: bool,
) -> Tensor:
    return fake_loss(input, input.dtype, reduction, widen)


_kernel = Kernel("varifocal_loss", _fake)
_grad_kernel = Kernel("varifocal_loss_backward", lambda grad, input, *_: torch.empty_like(input))
_kernel.register_backward(VarifocalLossFunction)
_route = Route(
    _kernel,
    VarifocalLossFunction,
    varifocal_loss_reference,
    check_values=_check_values,
    compiles_to_kernel={"cpu": 2**16},
)
