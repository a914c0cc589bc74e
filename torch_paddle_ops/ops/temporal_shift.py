"""The shift of channels between the frames of a clip, as in the Temporal Shift Module."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from .._core.torch_private import is_exporting
from ._support import checks as check
from ._support import options as option
from ._support.dtensor import arange_like
from ._support.dtypes import compute_dtype
from ._support.options import Number
from ._support.sizes import provably

DATA_FORMATS = ("NCHW", "NHWC")


@overridable
def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Moves some channels of each clip one frame later, and as many one frame earlier.

    With ``c1 = int(C * shift_ratio)`` and ``c2 = int(C * 2 * shift_ratio)``, channels below ``c1``
    read frame ``t - 1``, and those from ``c1`` to ``c2`` read ``t + 1``. Outside the clip is 0.

    Args:
        x: Shape (N * T, C, H, W) or (N * T, H, W, C), which the result keeps.
        seg_num: T, the frames in a clip.
        shift_ratio: Strictly between 0 and 0.5.
        name: Ignored.
        data_format: ``"NCHW"`` or ``"NHWC"``.

    Example:
        >>> temporal_shift(torch.arange(1.0, 9.0).view(2, 4, 1, 1), seg_num=2).view(2, 4)
        tensor([[0., 6., 3., 4.],
                [1., 0., 7., 8.]])
    """
    op = "temporal_shift"
    if name is not None:
        option.unused_name(op, name, "data_format", DATA_FORMATS)
    check.floating(op, "x", x)
    seg_num, shift_ratio, axis = check_options(op, seg_num, shift_ratio, data_format)
    shape = x.shape
    if len(shape) != 4 or provably(shape[0] % seg_num != 0):
        raise ValueError(
            f"{op}: x should have 4 dimensions, the first a multiple of seg_num ({seg_num}), "
            f"but got shape {tuple(shape)}"
        )
    return _route(x, seg_num, shift_ratio, axis)


def check_options(
    op: str, seg_num: int, ratio: Number, data_format: str
) -> tuple[int, Number, int]:
    """Returns seg_num, shift_ratio and the axis of the channels."""
    ratio = option.number(op, "shift_ratio", ratio)
    rule = f"{op}: shift_ratio should be strictly between 0 and 0.5"
    if isinstance(ratio, Tensor):
        ratio = option.checked_in_graph(ratio, (ratio > 0) & (ratio < 0.5), rule)
    elif not 0 < ratio < 0.5:
        raise ValueError(f"{rule}, but got {ratio}")
    option.choice(op, "data_format", data_format, DATA_FORMATS)
    axis = 1 if data_format == "NCHW" else 3
    return option.positive_integer(op, "seg_num", seg_num), ratio, axis


class TemporalShiftFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, frames: int, ratio: float, axis: int) -> Tensor:
        ctx.frames, ctx.ratio, ctx.axis = frames, ratio, axis
        return _kernel(x, frames, ratio, axis)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        args = (grad, ctx.frames, ctx.ratio, ctx.axis)
        if backward_needs_reference(grad):
            return temporal_shift_reference(*args, reverse=True), None, None, None
        return _grad_kernel(*args), None, None, None


def temporal_shift_reference(
    x: Tensor,
    frames: int,
    ratio: Number,
    axis: int,
    reverse: bool = False,
) -> Tensor:
    """With `reverse`, the channels move the other way, which gives the gradient."""
    # Widened because cat refuses one half type under autocast to the other.
    clips = x.to(compute_dtype(x.dtype)).reshape(x.shape[0] // frames, frames, *x.shape[1:])
    zeros = torch.zeros_like(clips[:, :1])
    previous_frame = torch.cat([zeros, clips[:, :-1]], 1)
    next_frame = torch.cat([clips[:, 1:], zeros], 1)
    first, second = (next_frame, previous_frame) if reverse else (previous_frame, next_frame)

    channels = x.shape[axis]
    if isinstance(ratio, Tensor):
        first_end: Number = channels * ratio.float()
    elif is_exporting():  # ONNX would keep the example's number of channels
        first_end = channels * x.new_full((), ratio, dtype=torch.float32)
    else:
        first_end = _round_to_float32(operator.index(channels) * _round_to_float32(ratio))
    # Counting channels from 1 has the effect of rounding the two ends down.
    channel = (arange_like(x, channels) + 1).view(channels, *[1] * (3 - axis))
    shifted = torch.where(channel <= 2 * first_end, second, clips)
    shifted = torch.where(channel <= first_end, first, shifted)
    if isinstance(ratio, Tensor):  # a bad one has become NaN
        shifted = torch.where(ratio.isnan(), torch.nan, shifted)
    return shifted.reshape(x.shape).to(x.dtype)


def _round_to_float32(value: float) -> float:
    """Paddle counts channels in float32, where 100 * 0.29 reaches 29. In float64 it does not."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(round(mantissa * 2**24), exponent - 24)


_kernel = Kernel("temporal_shift", lambda x, *_: torch.empty_like(x))
_grad_kernel = Kernel("temporal_shift_backward", lambda grad, *_: torch.empty_like(grad))
_kernel.register_backward(TemporalShiftFunction)
_route = Route(
    _kernel,
    TemporalShiftFunction,
    temporal_shift_reference,
    compiles_to_kernel={"cpu": 2**18, "cuda": 2**16},
)
