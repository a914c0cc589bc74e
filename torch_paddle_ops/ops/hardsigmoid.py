"""The hard sigmoid, with a slope and an offset."""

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
from ._support.saved_masks import recomputing_masks


@overridable
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """``clamp(slope * x + offset, 0, 1)``. The gradient is 0 on the corners.

    Args:
        x: Any shape, which the result keeps.
        slope: torch's own is fixed at 1/6. Paddle's models vary, so copy it at each call.
        offset: The value at 0.
        name: Ignored.

    Example:
        >>> hardsigmoid(torch.tensor([-3.0, 1.0, 3.0]), slope=0.2)
        tensor([0.0000, 0.7000, 1.0000])
    """
    op = "hardsigmoid"
    if name is not None:
        option.unused_name(op, name)
    check.floating(op, "x", x)
    slope = option.number(op, "slope", slope)
    offset = option.number(op, "offset", offset)
    return _route(x, slope, offset)


class HardsigmoidFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float, offset: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.slope, ctx.offset = slope, offset
        return _kernel(x, slope, offset)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (x,) = ctx.saved_tensors
        if backward_needs_reference(grad, x):
            return reference_gradients(ctx, grad, hardsigmoid_reference, x, ctx.slope, ctx.offset)
        return _grad_kernel(grad, x, ctx.slope, ctx.offset), None, None


def hardsigmoid_reference(x: Tensor, slope: float, offset: float) -> Tensor:
    line = slope * x.to(compute_dtype(x.dtype)) + offset
    # Not clamp, which passes the gradient on the corners.
    clamped = torch.where(line <= 0, 0.0, torch.where(line >= 1, 1.0, line))
    return recomputing_masks(clamped, line).to(x.dtype)


_kernel = Kernel("hardsigmoid", lambda x, *_: torch.empty_like(x))
_grad_kernel = Kernel("hardsigmoid_backward", lambda grad, x, *_: torch.empty_like(x))
_kernel.register_backward(HardsigmoidFunction)
_route = Route(_kernel, HardsigmoidFunction, hardsigmoid_reference)
