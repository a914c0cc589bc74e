from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .. import _checks as check
from .._loss import compute_dtype
from .._operator import Gradients, Kernel, Operator


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """``clamp(slope * x + offset, 0, 1)``. The gradient is 0 on the corners.

    Args:
        x: Any shape, which the result keeps.
        slope: torch's own is fixed at 1/6, and PaddleOCR's models use 0.2.
        offset: The value at 0.
        name: Ignored.

    Example:
        >>> hardsigmoid(torch.tensor([-3.0, 1.0, 3.0]), slope=0.2)
        tensor([0.0000, 0.7000, 1.0000])
    """
    if has_torch_function(tensors := (x,)):
        return handle_torch_function(hardsigmoid, tensors, x, slope, offset)
    op = "hardsigmoid"
    check.floating(op, "x", x)
    return Hardsigmoid.run(x, check.number(op, "slope", slope), check.number(op, "offset", offset))


class Hardsigmoid(Operator):
    op_name = "hardsigmoid"
    compiles_to_kernel_from = 2**16

    @staticmethod
    def reference(x: Tensor, slope: float, offset: float) -> Tensor:
        line = slope * x.to(compute_dtype(x.dtype)) + offset
        # Not clamp, which passes the gradient on the corners.
        return torch.where(line <= 0, 0.0, torch.where(line >= 1, 1.0, line)).to(x.dtype)

    @staticmethod
    def gradients(ctx: Any, kernel: Kernel, grad: Tensor, x: Tensor) -> Gradients:
        return (kernel(grad, x, *ctx.options),)

    @staticmethod
    def fake(x: Tensor, *_: float) -> Tensor:
        return torch.empty_like(x)
