from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.loss import (
    fake_loss,
    finish,
    flat_ended,
    logit_cross_entropy,
    reduction_code,
    widens,
)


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
    if has_torch_function(tensors := (input, target, label)):
        return handle_torch_function(
            varifocal_loss,
            tensors,
            *tensors,
            alpha,
            gamma,
            use_sigmoid=use_sigmoid,
            reduction=reduction,
        )
    target = check.score_and_label(op, "input", input, target, "target")
    if label is not None:
        label = check.score_and_label(op, "input", input, label)
    alpha, gamma = option.number(op, "alpha", alpha, 0), option.number(op, "gamma", gamma, 0)
    option.flag(op, "use_sigmoid", use_sigmoid)
    code = reduction_code(op, reduction)
    return _route(input, target, label, alpha, gamma, bool(use_sigmoid), code, widens(input))


class VarifocalLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        target: Tensor,
        label: Tensor | None,
        alpha: float,
        gamma: float,
        logits: bool,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        ctx.save_for_backward(input, target, label)
        ctx.options, ctx.widen = (alpha, gamma, logits, reduction), widen
        return _kernel(input, target, label, *ctx.options, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        tensors = ctx.saved_tensors
        if any(ctx.needs_input_grad[1:3]) or backward_needs_reference(grad, *tensors):
            args = (*tensors, *ctx.options, ctx.widen)
            return reference_gradients(ctx, grad, varifocal_loss_reference, *args)
        return (_grad_kernel(grad, *tensors, *ctx.options),) + (None,) * 7


def varifocal_loss_reference(
    input: Tensor,
    target: Tensor,
    label: Tensor | None,
    alpha: float,
    gamma: float,
    logits: bool,
    reduction: int,
    widen: bool,
) -> Tensor:
    dtype = compute_dtype(input.dtype)
    x, y = input.to(dtype), target.to(dtype)
    positive = (y > 0 if label is None else label).to(dtype)
    p, bce = _of_logits(x, y) if logits else _of_probabilities(x, y)
    # At 0, a power below 1 has an infinite slope.
    power = p.new_ones(()) * gamma
    is_steep = (p == 0) & (power < 1)
    focus = torch.where(is_steep, (power == 0).to(dtype), torch.where(is_steep, 1.0, p) ** gamma)
    weight = alpha * focus * (1 - positive) + y * positive
    return finish(weight * bce, reduction, input.dtype, widen)


def _of_logits(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return flat_ended(x).sigmoid(), logit_cross_entropy(x, y)


def _of_probabilities(p: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """torch's binary_cross_entropy has these bounds, but refuses NaN, and autocast on CUDA."""
    p = p * torch.where((p < 0) | (p > 1), torch.nan, 1.0)
    at_an_end, fixed = p * (1 - p) < 1e-12, p.detach()
    inner = torch.where(at_an_end, fixed, p)
    bce = (y - 1) * (-inner).log1p().clamp(min=-100) - y * inner.log().clamp(min=-100)
    return p, bce + torch.where(at_an_end, p - fixed, 0.0) * (fixed - y) * 1e12


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    input, target, label, *options, ctx.widen = inputs
    ctx.options = tuple(options)
    ctx.save_for_backward(input, target, label)


def _fake(
    input: Tensor,
    target: Tensor,
    label: Tensor | None,
    alpha: float,
    gamma: float,
    logits: bool,
    reduction: int,
    widen: bool,
) -> Tensor:
    return fake_loss(input, input.dtype, reduction, widen)


_kernel = Kernel("varifocal_loss", _fake)
_grad_kernel = Kernel("varifocal_loss_backward", lambda grad, input, *_: torch.empty_like(input))
_kernel.register_backward(VarifocalLossFunction.backward, _set_up)
_route = Route(_kernel, VarifocalLossFunction, varifocal_loss_reference, {"cpu": 2**14})
