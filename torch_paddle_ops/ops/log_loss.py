"""Binary cross entropy of probabilities, with an epsilon inside the logarithms."""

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
from ._support.loss import REDUCTIONS, autocast_widens, fake_loss, reduce_loss, reduction_code


@overridable
def log_loss(
    input: Tensor,
    label: Tensor,
    epsilon: float = 1e-4,
    name: str | None = None,
    *,
    reduction: str = "none",
) -> Tensor:
    """``-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)``.

    Under autocast, take the sigmoid before it in float32: in bfloat16, ``sigmoid(6.3)`` is 1.

    Args:
        input: Probabilities, of any shape.
        label: From 0 to 1, in any real dtype or bool, with the shape of ``input``.
        epsilon: Keeps the logarithms finite. It must not be negative.
        name: Ignored.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> log_loss(torch.tensor([0.0, 0.5]), torch.tensor([1, 0]))
        tensor([9.2103, 0.6929])
    """
    op = "log_loss"
    if name is not None:
        option.unused_name(op, name, "reduction", REDUCTIONS)
    label = check.score_and_label(op, "input", input, label)
    epsilon = option.number(op, "epsilon", epsilon, low=0)
    return _route(input, label, epsilon, reduction_code(op, reduction), autocast_widens(input))


class LogLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, label: Tensor, epsilon: float, reduction: int, widen: bool
    ) -> Tensor:
        ctx.save_for_backward(input, label)
        ctx.epsilon, ctx.reduction, ctx.widen = epsilon, reduction, widen
        return _kernel(input, label, epsilon, reduction, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        input, label = ctx.saved_tensors
        _, need_label, *_ = ctx.needs_input_grad
        if need_label or backward_needs_reference(grad, input, label):
            return reference_gradients(
                ctx, grad, log_loss_reference, input, label, ctx.epsilon, ctx.reduction, ctx.widen
            )
        return _grad_kernel(grad, input, label, ctx.epsilon, ctx.reduction), None, None, None, None


def log_loss_reference(
    input: Tensor, label: Tensor, epsilon: float, reduction: int, widen: bool
) -> Tensor:
    dtype = compute_dtype(input.dtype)
    p, label = input.to(dtype), label.to(dtype)
    loss = (label - 1) * (1 - p + epsilon).log() - label * (p + epsilon).log()
    return reduce_loss(loss, reduction, input.dtype, widen)


def _fake(input: Tensor, label: Tensor, epsilon: float, reduction: int, widen: bool) -> Tensor:
    return fake_loss(input, input.dtype, reduction, widen)


_kernel = Kernel("log_loss", _fake)
_grad_kernel = Kernel("log_loss_backward", lambda grad, input, *_: torch.empty_like(input))
_kernel.register_backward(LogLossFunction)
_route = Route(_kernel, LogLossFunction, log_loss_reference)
