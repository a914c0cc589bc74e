"""Focal loss, from logits."""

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
    REDUCTIONS,
    autocast_widens,
    binary_cross_entropy_with_logits,
    clamp_logit,
    fake_loss,
    reduce_loss,
    reduction_code,
)


@overridable
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """``alpha_t * (1 - p_t)^gamma * binary_cross_entropy(logit, label) / normalizer``.

    With ``p = sigmoid(logit)`` and ``y = label``, ``p_t = p * y + (1 - p) * (1 - y)`` and
    ``alpha_t = alpha * y + (1 - alpha) * (1 - y)``.

    Args:
        logit: Any shape.
        label: From 0 to 1, with the shape of ``logit``. A label of -100 has no loss.
        normalizer: A tensor of one element, usually the number of positives.
        alpha: The weight of positives, from 0 to 1. With -1, ``alpha_t`` is 1 for every label.
        gamma: How strongly easy examples are discounted, 0 or more.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.
        name: Ignored.

    Example:
        >>> sigmoid_focal_loss(torch.zeros(3), torch.tensor([1, 0, -100]), reduction="none")
        tensor([0.0433, 0.1300, 0.0000])
    """
    op = "sigmoid_focal_loss"
    if name is not None:
        option.unused_name(op, name, "reduction", REDUCTIONS)
    label = check.score_and_label(op, "logit", logit, label)
    if normalizer is not None:
        normalizer = check.real(op, "normalizer", normalizer)
        if normalizer.numel() != 1:
            raise ValueError(
                f"{op}: normalizer should have one element, but got shape {tuple(normalizer.shape)}"
            )
        if normalizer.dim():
            normalizer = normalizer.reshape(())
        else:
            normalizer = check.scalar_to_device(logit.device, normalizer)
    alpha = _read_alpha(op, alpha)
    gamma = option.number(op, "gamma", gamma, low=0)
    code = reduction_code(op, reduction)
    return _route(logit, label, normalizer, alpha, gamma, code, autocast_widens(logit))


def _read_alpha(op: str, alpha: Any) -> option.Number:
    alpha = option.number(op, "alpha", alpha)
    is_valid = (alpha == -1) | ((alpha >= 0) & (alpha <= 1))
    rule = f"{op}: alpha should be in [0, 1], or -1 for no weight"
    if isinstance(alpha, Tensor):
        return option.checked_in_graph(alpha, is_valid, rule)
    if not is_valid:
        raise ValueError(f"{rule}, but got {alpha}")
    return alpha


class SigmoidFocalLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logit: Tensor,
        label: Tensor,
        normalizer: Tensor | None,
        alpha: float,
        gamma: float,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        ctx.save_for_backward(logit, label, normalizer)
        ctx.alpha, ctx.gamma, ctx.reduction, ctx.widen = alpha, gamma, reduction, widen
        return _kernel(logit, label, normalizer, alpha, gamma, reduction, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        logit, label, normalizer = ctx.saved_tensors
        _, need_label, need_normalizer, *_ = ctx.needs_input_grad
        args = (logit, label, normalizer, ctx.alpha, ctx.gamma, ctx.reduction)
        has_no_kernel = need_label or need_normalizer
        if has_no_kernel or backward_needs_reference(grad, logit, label, normalizer):
            return reference_gradients(ctx, grad, sigmoid_focal_loss_reference, *args, ctx.widen)
        return (_grad_kernel(grad, *args),) + (None,) * 6


def sigmoid_focal_loss_reference(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None,
    alpha: float,
    gamma: float,
    reduction: int,
    widen: bool,
) -> Tensor:
    dtype = compute_dtype(logit.dtype)
    ignored = label.to(dtype) == -100
    x = torch.where(ignored, 0.0, logit.to(dtype))
    y = torch.where(ignored, 0.0, label.to(dtype))

    # `miss` is 1 - p_t. It is kept from 0, where a power below 1 has an infinite slope.
    clamped = clamp_logit(x)
    miss = clamped.sigmoid() * (1 - y) + (-clamped).sigmoid() * y
    tiny = torch.finfo(dtype).tiny
    focal_weight = torch.where(miss.abs() < tiny, tiny, miss.abs()) ** gamma
    # A label just outside [0, 1] makes `miss` negative, and only an odd power keeps that sign.
    # This is arithmetic because `gamma` may be a tensor.
    sign_of_power = 1 - 2 * (gamma % 2 == 1)
    focal_weight = torch.where(miss < 0, sign_of_power * focal_weight, focal_weight)

    # An alpha of -1 weighs both labels by 1. This too is arithmetic, for a tensor's sake.
    alpha_t = abs(alpha) * y + (1 - alpha * (alpha > 0)) * (1 - y)
    loss = alpha_t * focal_weight * binary_cross_entropy_with_logits(x, y)
    if normalizer is not None:
        loss = loss / normalizer.to(dtype)
    return reduce_loss(torch.where(ignored, 0.0, loss), reduction, logit.dtype, widen)


def _fake(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None,
    alpha: float,
    gamma: float,
    reduction: int,
    widen: bool,
) -> Tensor:
    return fake_loss(logit, logit.dtype, reduction, widen)


_kernel = Kernel("sigmoid_focal_loss", _fake)
_grad_kernel = Kernel(
    "sigmoid_focal_loss_backward", lambda grad, logit, *_: torch.empty_like(logit)
)
_kernel.register_backward(SigmoidFocalLossFunction)
_route = Route(
    _kernel,
    SigmoidFocalLossFunction,
    sigmoid_focal_loss_reference,
    compiles_to_kernel={"cpu": 2**16},
)
