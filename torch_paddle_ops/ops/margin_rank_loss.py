"""The pairwise hinge loss, in Paddle's old and new spellings."""

from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from .._core.warning import warn_once
from ._support import checks as check
from ._support import options as option
from ._support.dtypes import compute_dtype, result_dtype
from ._support.loss import REDUCTIONS, autocast_widens, fake_loss, reduce_loss, reduction_code
from ._support.saved_masks import recomputing_masks
from ._support.sizes import has_shape

_TORCH_ORDER = (
    "margin_rank_loss: label needs a gradient and right does not. The order is (label, left, "
    "right); for torch's order, with the label last, call margin_ranking_loss"
)


@overridable
def margin_rank_loss(
    label: Tensor,
    left: Tensor,
    right: Tensor,
    margin: float = 0.1,
    name: str | None = None,
    *,
    reduction: str = "none",
) -> Tensor:
    """``max(0, margin - label * (left - right))``, with a gradient of 0 exactly on the hinge.

    Args:
        label: Usually 1 where ``left`` should rank higher and -1 where ``right`` should.
        left: Scores, of any shape. All three shapes must be equal.
        right: The scores to compare with.
        margin: The lead at which the loss reaches 0.
        name: Ignored.
        reduction: ``"none"`` keeps the shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.

    Example:
        >>> left, right = torch.tensor([3.0, 3.0]), torch.tensor([1.0, 1.0])
        >>> margin_rank_loss(torch.tensor([1, -1]), left, right, margin=0.5)
        tensor([0.0000, 2.5000])
    """
    op = "margin_rank_loss"
    if name is not None:
        option.unused_name(op, name, "reduction", REDUCTIONS)
    label = check.score_and_label(op, "left", left, label)
    check.floating(op, "right", right)
    check.same_shape(op, "right", right, "left", left)
    if label.requires_grad and not right.requires_grad:
        warn_once(_TORCH_ORDER)
    if not right.dim():
        right = check.scalar_to_device(left.device, right)
    margin = option.number(op, "margin", margin)
    return _route(left, right, label, margin, reduction_code(op, reduction), autocast_widens(left))


@overridable
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """``max(0, margin - label * (input - other))``: today's spelling of ``margin_rank_loss``.

    Args:
        input: Scores. The three tensors broadcast together.
        other: The scores to compare with.
        label: Usually 1 where ``input`` should rank higher and -1 where ``other`` should.
        margin: The lead at which the loss reaches 0.
        reduction: ``"none"`` gives the broadcast shape. ``"mean"`` and ``"sum"`` give a 0-d tensor.
        name: Ignored.

    Example:
        >>> margin_ranking_loss(torch.tensor([1.0, 4.0]), torch.tensor([2.0]), torch.tensor(1))
        tensor(0.5000)
    """
    op = "margin_ranking_loss"
    if name is not None:
        option.unused_name(op, name, "reduction", REDUCTIONS)
    check.floating(op, "input", input)
    check.floating(op, "other", other)
    label = check.real(op, "label", label)
    margin = option.number(op, "margin", margin)
    code = reduction_code(op, reduction)
    if input.dim() and has_shape(other, input.shape) and has_shape(label, input.shape):
        return _route(input, other, label, margin, code, autocast_widens(input))

    # Broadcasting may widen a score, so the loss is computed wide and rounded here.
    dtype = result_dtype(input, other)
    operands = _broadcast(op, input, other, label, compute_dtype(dtype))
    widen = True
    loss = _route(*operands, margin, code, widen)
    if dtype != torch.float64 and (autocast_widens(input) or autocast_widens(other)):
        return loss
    return loss.to(dtype)


def _broadcast(
    op: str, input: Tensor, other: Tensor, label: Tensor, wide_dtype: torch.dtype
) -> tuple[Tensor, ...]:
    """The three tensors, expanded to one shape and on one device."""
    shapes = [tuple(input.shape), tuple(other.shape), tuple(label.shape)]
    try:
        shape = torch.broadcast_shapes(*shapes)
    except RuntimeError:
        raise ValueError(
            f"{op}: input, other and label should broadcast together, but got shapes {shapes}"
        ) from None
    # Widening first makes autograd sum the gradients of an expanded half tensor in float32.
    scores = [x if has_shape(x, shape) else x.to(wide_dtype) for x in (input, other)]
    operands = [*scores, label]
    # A tensor with dimensions decides the device. Among 0-d tensors, one off the CPU does.
    device = sorted(operands, key=lambda x: (x.dim() == 0, x.is_cpu))[0].device
    operands = [x if x.dim() else check.scalar_to_device(device, x) for x in operands]
    return torch.broadcast_tensors(*operands)


class MarginRankLossFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        left: Tensor,
        right: Tensor,
        label: Tensor,
        margin: float,
        reduction: int,
        widen: bool,
    ) -> Tensor:
        ctx.save_for_backward(left, right, label)
        ctx.margin, ctx.reduction, ctx.widen = margin, reduction, widen
        return _kernel(left, right, label, margin, reduction, widen)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        left, right, label = ctx.saved_tensors
        need_left, need_right, need_label, *_ = ctx.needs_input_grad
        args = (left, right, label, ctx.margin, ctx.reduction)
        if need_label or backward_needs_reference(grad, left, right, label):
            return reference_gradients(ctx, grad, margin_rank_loss_reference, *args, ctx.widen)
        grad_left, grad_right = _grad_kernel(grad, *args, need_left, need_right)
        return grad_left, grad_right, None, None, None, None


def margin_rank_loss_reference(
    left: Tensor, right: Tensor, label: Tensor, margin: float, reduction: int, widen: bool
) -> Tensor:
    promoted = torch.promote_types(left.dtype, right.dtype)
    dtype = compute_dtype(promoted)
    lead = label.to(dtype) * (left.to(dtype) - right.to(dtype))
    shortfall = margin - lead
    loss = recomputing_masks(torch.where(shortfall <= 0, 0.0, shortfall), shortfall)
    return reduce_loss(loss, reduction, promoted, widen)


def _fake(
    left: Tensor, right: Tensor, label: Tensor, margin: float, reduction: int, widen: bool
) -> Tensor:
    return fake_loss(left, torch.promote_types(left.dtype, right.dtype), reduction, widen)


def _fake_grad(
    grad: Tensor,
    left: Tensor,
    right: Tensor,
    label: Tensor,
    margin: float,
    reduction: int,
    need_left: bool,
    need_right: bool,
) -> Gradients:
    return (
        torch.empty_like(left) if need_left else None,
        torch.empty_like(left, dtype=right.dtype) if need_right else None,
    )


_kernel = Kernel("margin_rank_loss", _fake)
_grad_kernel = Kernel("margin_rank_loss_backward", _fake_grad)
_kernel.register_backward(MarginRankLossFunction)
_route = Route(_kernel, MarginRankLossFunction, margin_rank_loss_reference)
