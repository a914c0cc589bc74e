from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._dtensor import arange_for, is_dtensor
from .._operator import Gradients, Kernel, Operator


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
    if has_torch_function(tensors := (x,)):
        return handle_torch_function(maxout, tensors, x, groups, axis)
    op = "maxout"
    check.floating(op, "x", x)
    groups = check.positive_integer(op, "groups", groups)
    axis = check.axis_of(op, "x", x, axis)
    if x.shape[axis] % groups:
        raise ValueError(
            f"{op}: groups is the size of a pool and should divide the {x.shape[axis]} channels "
            f"on axis {axis} of x, but got {groups}"
        )
    return Maxout.run(x, groups, axis, True)


def _winners(index: Tensor, groups: int, axis: int) -> Tensor:
    """A mask with a new dimension after `axis`, for the members of each pool."""
    members = arange_for(index, groups).view(-1, *[1] * (index.dim() - axis - 1))
    return index.unsqueeze(axis + 1) == members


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


class Maxout(Operator):
    op_name = "maxout"
    has_second_output = True
    compiles_to_kernel_from = 2**16

    @staticmethod
    def reference(x: Tensor, groups: int, axis: int, keep_index: bool) -> Tensor:
        pools = x.unflatten(axis, (x.shape[axis] // groups, groups))
        values, index = pools.max(axis + 1)
        if is_dtensor(x):  # in torch 2.11, the backward of max fails on one
            return torch.where(_winners(index, groups, axis), pools, 0.0).sum(axis + 1)
        return values

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(output[1])

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor, index: Tensor) -> Gradients:
        return (kernel(grad, index, *ctx.options[:2]),)

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        groups, axis, _ = ctx.options
        won = _winners(saved[0], groups, axis)
        shape = list(grad.shape)
        shape[axis] *= groups
        return (torch.where(won, grad.unsqueeze(axis + 1), 0.0).reshape(shape),)

    @staticmethod
    def fake(x: Tensor, groups: int, axis: int, keep_index: bool) -> tuple[Tensor, Tensor]:
        out = _resized_like(x, axis, x.shape[axis] // groups, x.dtype)
        dtype = torch.uint8 if groups <= 256 else torch.int64
        return out, torch.empty_like(out, dtype=dtype) if keep_index else x.new_empty(
            0, dtype=dtype
        )

    @staticmethod
    def fake_grad(grad: Tensor, index: Tensor, groups: int, axis: int) -> Tensor:
        return _resized_like(index, axis, index.shape[axis] * groups, grad.dtype)
