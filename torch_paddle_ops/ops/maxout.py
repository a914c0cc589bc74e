from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checks as check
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


class Maxout(Operator):
    op_name = "maxout"

    @staticmethod
    def reference(x: Tensor, groups: int, axis: int, keep_index: bool) -> Tensor:
        return x.unflatten(axis, (x.shape[axis] // groups, groups)).max(axis + 1).values

    @classmethod
    def infer(cls, *args: Any) -> Tensor:
        return cls.kernel(*args[:3], False)[0]

    @classmethod
    def save(cls, ctx: Any, args: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(output[1])

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor, index: Tensor) -> Gradients:
        return (kernel(grad, index, *ctx.options[:2]),)

    @classmethod
    def reference_gradients(cls, ctx: Any, grad: Tensor, *saved: Any) -> Gradients:
        groups, axis, _ = ctx.options
        members = torch.arange(groups, device=grad.device).view(-1, *[1] * (grad.dim() - axis - 1))
        won = saved[0].unsqueeze(axis + 1) == members
        shape = list(grad.shape)
        shape[axis] *= groups
        return (torch.where(won, grad.unsqueeze(axis + 1), 0.0).reshape(shape),)
