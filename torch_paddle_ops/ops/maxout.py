"""The maximum over pools of consecutive channels."""

from typing import Any

import torch
from torch import Tensor

from .._core.extension import native
from .._core.gradients import Gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference, needs_gradient
from ._support import checks as check
from ._support import options as option
from ._support.dtensor import arange_like, is_dtensor


@overridable
def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The maximum of each ``groups`` consecutive channels.

    Output channel ``c`` is ``max(x[c * groups : (c + 1) * groups])`` along ``axis``. The first
    maximum of a pool takes the whole gradient, and a NaN wins its pool.

    Args:
        x: Any shape, with C channels along ``axis``. The result has C / ``groups`` there.
        groups: The size of a pool, not the number of pools. It must divide C.
        axis: The dimension of the channels.
        name: Ignored.

    Example:
        >>> maxout(torch.tensor([[1.0, 5.0, 2.0, 0.0, 3.0, 4.0]]), groups=2)
        tensor([[5., 2., 4.]])
    """
    op = "maxout"
    if name is not None:
        option.unused_name(op, name)
    check.floating(op, "x", x)
    groups = option.positive_integer(op, "groups", groups)
    axis = check.normalize_axis(op, "x", x, axis)
    if x.shape[axis] % groups:
        raise ValueError(
            f"{op}: groups is the size of a pool and should divide the {x.shape[axis]} channels "
            f"on axis {axis} of x, but got {groups}"
        )
    return _route(x, groups, axis)


class MaxoutFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: int, axis: int) -> Tensor:
        keep_winner = True  # the position of each maximum in its pool
        out, winner = _kernel(x, groups, axis, keep_winner)
        ctx.save_for_backward(winner)
        ctx.groups, ctx.axis = groups, axis
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (winner,) = ctx.saved_tensors
        if not backward_needs_reference(grad, winner):
            return _grad_kernel(grad, winner, ctx.groups, ctx.axis), None, None
        shape = list(grad.shape)
        shape[ctx.axis] *= ctx.groups
        is_winner = _winner_mask(winner, ctx.groups, ctx.axis)
        grad_pools = torch.where(is_winner, grad.unsqueeze(ctx.axis + 1), 0.0)
        return grad_pools.reshape(shape), None, None


def maxout_reference(x: Tensor, groups: int, axis: int) -> Tensor:
    pools = x.unflatten(axis, (x.shape[axis] // groups, groups))
    values, index = pools.max(axis + 1)
    if is_dtensor(x):  # in torch 2.11, the backward of max fails on one
        return torch.where(_winner_mask(index, groups, axis), pools, 0.0).sum(axis + 1)
    return values


def _winner_mask(index: Tensor, groups: int, axis: int) -> Tensor:
    """A mask with a new dimension after `axis`, for the members of each pool."""
    members = arange_like(index, groups).view(-1, *[1] * (index.dim() - axis - 1))
    return index.unsqueeze(axis + 1) == members


def _maxima_from_kernel(x: Tensor, groups: int, axis: int) -> Tensor:
    keep_winner = needs_gradient(x)
    out, _winner = _kernel(x, groups, axis, keep_winner)
    return out


def _fake(x: Tensor, groups: int, axis: int, keep_winner: bool) -> tuple[Tensor, Tensor]:
    out = _resized_like(x, axis, x.shape[axis] // groups, x.dtype)
    dtype = torch.uint8 if groups <= native.MAX_BYTE_GROUPS else torch.int64
    winner = torch.empty_like(out, dtype=dtype) if keep_winner else x.new_empty(0, dtype=dtype)
    return out, winner


def _fake_grad(grad: Tensor, winner: Tensor, groups: int, axis: int) -> Tensor:
    return _resized_like(winner, axis, winner.shape[axis] * groups, grad.dtype)


def _resized_like(tensor: Tensor, axis: int, size: int, dtype: torch.dtype) -> Tensor:
    """The layout of `tensor` with another size along `axis`, as csrc/ops/maxout.cpp gives it."""
    dense = torch.empty_like(tensor)
    shape, strides = list(dense.shape), list(dense.stride())
    old_size = torch.sym_max(shape[axis], 1)
    axis_stride = strides[axis]
    inner_size = 1
    for dim in range(len(shape)):
        if dim == axis:
            continue
        is_inner = strides[dim] < axis_stride or (strides[dim] == axis_stride and shape[dim] == 1)
        if is_inner:
            inner_size *= shape[dim]
        else:
            strides[dim] = strides[dim] // old_size * size
    shape[axis], strides[axis] = size, inner_size
    return tensor.new_empty_strided(shape, strides, dtype=dtype)


_kernel = Kernel("maxout", _fake)
_grad_kernel = Kernel("maxout_backward", _fake_grad)
_kernel.register_backward(MaxoutFunction)
_route = Route(
    _maxima_from_kernel,
    MaxoutFunction,
    maxout_reference,
    compiles_to_kernel={"cpu": 2**18, "cuda": 2**16},
)
