"""The modified Huber loss for two classes."""

from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support.dtypes import compute_dtype
from ._support.loss import autocast_widens, fake_loss, reduce_loss, reduction_code
from ._support.values import require_of_each


@overridable
def modified_huber_loss(input: Tensor, label: Tensor, *, reduction: str = "none") -> Tensor:
    """The modified Huber loss for two classes.

    With ``z = input`` for label 1 and ``z = -input`` for label 0 or -1, the loss is ``-4z`` below
    -1, ``(1 - z)^2`` from -1 to 1, and 0 above.

    Args:
        input: Scores, of any shape.
        label: 1, 0 or -1 in any real dtype or bool, with the shape of ``input``.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> modified_huber_loss(torch.tensor([-2.0, -1.0, 0.0, 1.0, 2.0]), torch.ones(5))
        tensor([8., 4., 1., 0., 0.])
    """
    op = "modified_huber_loss"
    label = check.score_and_label(op, "input", input, label)
    if label.requires_grad:
        label = label.detach()
    return _route(input, label, reduction_code(op, reduction), autocast_widens(input))


class ModifiedHuberLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, label: Tensor, reduction: int, widen: bool) -> Tensor:
        ctx.save_for_backward(input, label)
        ctx.reduction, ctx.widen = reduction, widen
        return _kernel(input, label, reduction, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        input, label = ctx.saved_tensors
        if backward_needs_reference(grad, input, label):
            return reference_gradients(
                ctx, grad, modified_huber_loss_reference, input, label, ctx.reduction, ctx.widen
            )
        return _grad_kernel(grad, input, label, ctx.reduction), None, None, None


def modified_huber_loss_reference(
    input: Tensor, label: Tensor, reduction: int, widen: bool
) -> Tensor:
    dtype = compute_dtype(input.dtype)
    label = label.detach().to(dtype)
    sign = torch.where(label.abs() == 1, label, torch.nan)
    sign = torch.where(label == 0, -1.0, sign)
    z = input.to(dtype) * sign
    gap = torch.where((z < -1) | (z >= 1), 0.0, 1 - z)
    return reduce_loss(torch.where(z < -1, -4 * z, gap * gap), reduction, input.dtype, widen)


def _check_values(input: Tensor, label: Tensor, *_: Any) -> None:
    values = label.to(compute_dtype(input.dtype))
    rule = "modified_huber_loss: label should hold 1 for a positive and 0 or -1 for a negative"
    require_of_each(label, (values == 0) | (values.abs() == 1), ValueError, rule)


def _fake(input: Tensor, label: Tensor, reduction: int, widen: bool) -> Tensor:
    return fake_loss(input, input.dtype, reduction, widen)


_kernel = Kernel("modified_huber_loss", _fake)
_grad_kernel = Kernel(
    "modified_huber_loss_backward", lambda grad, input, *_: torch.empty_like(input)
)
_kernel.register_backward(ModifiedHuberLossFunction)
_route = Route(
    _kernel,
    ModifiedHuberLossFunction,
    modified_huber_loss_reference,
    check_values=_check_values,
)
