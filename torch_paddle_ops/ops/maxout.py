from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .._core.extension import native
from .._core.gradients import Gradients
from .._core.kernel import Kernel
from .._core.route import Route, backward_needs_reference, needs_gradient
from ._support import checks as check
from ._support import options as option
from ._support.dtensor import arange_for, is_dtensor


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
    if has_torch_function(tensors := (x,)):
        return handle_torch_function(maxout, tensors, x, groups, axis)
    check.floating(op, "x", x)
    groups = option.positive_integer(op, "groups", groups)
    axis = check.axis_of(op, "x", x, axis)
    if x.shape[axis] % groups:
        raise ValueError(
            f"{op}: groups is the size of a pool and should divide the {x.shape[axis]} channels "
            f"on axis {axis} of x, but got {groups}"
        )
    return _route(x, groups, axis)


class MaxoutFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, groups: int, axis: int) -> Tensor:
        out, winner = _kernel(x, groups, axis, True)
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
        won = _winners(winner, ctx.groups, ctx.axis)
        return torch.where(won, grad.unsqueeze(ctx.axis + 1), 0.0).reshape(shape), None, None


def maxout_reference(x: Tensor, groups: int, axis: int) -> Tensor:
    pools = x.unflatten(axis, (x.shape[axis] // groups, groups))
    values, index = pools.max(axis + 1)
    if is_dtensor(x):  # in torch 2.11, the backward of max fails on one
        return torch.where(_winners(index, groups, axis), pools, 0.0).sum(axis + 1)
    return values


def _winners(index: Tensor, groups: int, axis: int) -> Tensor:
    """A mask with a new dimension after `axis`, for the members of each pool."""
    members = arange_for(index, groups).view(-1, *[1] * (index.dim() - axis - 1))
    return index.unsqueeze(axis + 1) == members


def _call_kernel(x: Tensor, groups: int, axis: int) -> Tensor:
    return _kernel(x, groups, axis, needs_gradient(x))[0]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    _x, ctx.groups, ctx.axis, _keep_winner = inputs
    _out, winner = output
    ctx.save_for_backward(winner)


def _fake(x: Tensor, groups: int, axis: int, keep_winner: bool) -> tuple[Tensor, Tensor]:
    out = _resized_like(x, axis, x.shape[axis] // groups, x.dtype)
    dtype = torch.uint8 if groups <= native.MAX_BYTE_GROUPS else torch.int64
    winner = torch.empty_like(out, dtype=dtype) if keep_winner else x.new_empty(0, dtype=dtype)
    return out, winner


def _fake_grad(grad: Tensor, winner: Tensor, groups: int, axis: int) -> Tensor:
    return _resized_like(winner, axis, winner.shape[axis] * groups, grad.dtype)


def _resized_like(model: Tensor, axis: int, size: int, dtype: torch.dtype) -> Tensor:
    """The layout of `model` with another size along `axis`, as Resized in maxout.cpp gives it."""
    dense = torch.empty_like(model)
    shape, strides = list(dense.shape), list(dense.stride())
    old_size, axis_stride, inner = torch.sym_max(shape[axis], 1), strides[axis], 1
    for d in range(len(shape)):
        if d == axis:
            continue
        if strides[d] < axis_stride or (strides[d] == axis_stride and shape[d] == 1):
            inner *= shape[d]
        else:
            strides[d] = strides[d] // old_size * size
    shape[axis], strides[axis] = size, inner
    return model.new_empty_strided(shape, strides, dtype=dtype)


_kernel = Kernel("maxout", _fake)
_grad_kernel = Kernel("maxout_backward", _fake_grad)
# The kernel has one more input and one more output than the Function.
_kernel.register_backward(lambda ctx, grad, _: (*MaxoutFunction.backward(ctx, grad), None), _set_up)
_route = Route(_call_kernel, MaxoutFunction, maxout_reference, {"cpu": 2**16, "cuda": 2**16})
