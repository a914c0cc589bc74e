"""RoIAlign, which pools each box of a feature map to a fixed size."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route, backward_needs_reference
from ._support import checks as check
from ._support import options as option
from ._support.box_samples import Axis, average_samples
from ._support.dtypes import compute_dtype
from ._support.options import Number
from ._support.sizes import provably
from ._support.values import require, require_of_each

_OP = "roi_align"

# As in csrc/math/roi_align.h.
MAX_SIDE = 2**30
MAX_SAMPLING_RATIO = 1024


@overridable
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Cuts each box into bins, and averages a grid of bilinear samples of ``x`` in each bin.

    Args:
        x: (N, C, H, W). It alone gets a gradient.
        boxes: (R, 4), as ``x1, y1, x2, y2``. Those of the first image come first.
        boxes_num: (N,) integers that add up to R: the number of boxes of each image.
        output_size: The bins of a box, as ``(h, w)`` or one number for both.
        spatial_scale: Turns a box's coordinates into cells of ``x``.
        sampling_ratio: The samples along each side of a bin, up to 1,024. With 0 or less, it is
            the side's length in cells, rounded up.
        aligned: Put the centre of the first cell at 0.5. Otherwise it is at 0, and a box is at
            least one cell wide and high.
        name: Ignored.

    Returns:
        (R, C, h, w), contiguous and in the dtype of ``x``.

    Example:
        >>> x = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_align(x, torch.tensor([[0.0, 0.0, 4.0, 2.0]]), torch.tensor([1]), (1, 2))
        tensor([[[[2.5000, 4.5000]]]])
    """
    if name is not None:
        option.unused_name(_OP, name)
    check.floating(_OP, "x", x)
    check.floating(_OP, "boxes", boxes)
    if x.dim() != 4:
        raise ValueError(f"{_OP}: x should have shape (N, C, H, W), but got {tuple(x.shape)}")
    if boxes.dim() != 2 or provably(boxes.shape[1] != 4):
        raise ValueError(f"{_OP}: boxes should have shape (R, 4), but got {tuple(boxes.shape)}")
    check.counts(_OP, "boxes_num", boxes_num, x.shape[0])
    rows, columns = read_output_size(_OP, output_size)
    scale = option.number(_OP, "spatial_scale", spatial_scale)
    ratio = option.int64(_OP, "sampling_ratio", sampling_ratio)
    if ratio > MAX_SAMPLING_RATIO:
        raise ValueError(
            f"{_OP}: sampling_ratio should be at most {MAX_SAMPLING_RATIO}, but got {ratio}"
        )
    option.flag(_OP, "aligned", aligned)
    return _route(x, boxes.detach(), boxes_num, rows, columns, scale, ratio, bool(aligned))


def read_output_size(op: str, output_size: Any) -> tuple[int, int]:
    sides = output_size if isinstance(output_size, list | tuple) else (output_size, output_size)
    sides = [option.integer(op, "output_size", side) for side in sides]
    if len(sides) != 2 or not all(0 < side <= MAX_SIDE for side in sides):
        raise ValueError(
            f"{op}: output_size should be one or two numbers from 1 to 2^30, but got {output_size}"
        )
    return sides[0], sides[1]


class RoIAlignFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        boxes: Tensor,
        boxes_num: Tensor,
        rows: int,
        columns: int,
        scale: float,
        ratio: int,
        aligned: bool,
    ) -> Tensor:
        ctx.save_for_backward(boxes, boxes_num)
        ctx.x_shape = x.shape
        ctx.channels_last = x.stride(1) == 1
        ctx.bins = (rows, columns)
        ctx.sampling = (scale, ratio, aligned)
        return _kernel(x, boxes, boxes_num, rows, columns, scale, ratio, aligned)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        boxes, boxes_num = ctx.saved_tensors
        if backward_needs_reference(grad):
            # The result is linear in x, so any x gives the same gradient.
            x = torch.zeros(ctx.x_shape, dtype=grad.dtype, device=grad.device, requires_grad=True)
            args = (x, boxes, boxes_num, *ctx.bins, *ctx.sampling)
            return reference_gradients(ctx, grad, roi_align_reference, *args)
        height, width = ctx.x_shape[2:]
        grad_x = _grad_kernel(
            grad, boxes, boxes_num, height, width, *ctx.sampling, ctx.channels_last
        )
        return grad_x, None, None, None, None, None, None, None


def roi_align_reference(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    rows: int,
    columns: int,
    scale: Number,
    ratio: int,
    aligned: bool,
) -> Tensor:
    dtype = compute_dtype(x.dtype)
    corners = boxes.to(dtype) * scale - (0.5 if aligned else 0.0)
    is_finite = (corners.abs() < torch.inf).all(1)
    x1, y1, x2, y2 = torch.where(is_finite[:, None], corners, 0.0).unbind(1)
    down = Axis.between(y1, y2, rows, x.shape[2], ratio, aligned)
    across = Axis.between(x1, x2, columns, x.shape[3], ratio, aligned)
    counts = boxes_num.to(x.device, torch.int64)
    pooled = average_samples(x.to(dtype), counts, down, across, (rows, columns), ratio)
    pooled = torch.where(is_finite[:, None, None, None], pooled, torch.nan)
    return pooled.to(x.dtype).contiguous()


def _check_values(x: Tensor, boxes: Tensor, boxes_num: Tensor, *_: Any) -> None:
    for tensor in [boxes] if boxes_num.is_cpu else [boxes, boxes_num]:
        if tensor.device != x.device:
            raise RuntimeError(
                f"{_OP}: Expected all tensors to be on the same device, but found at least two "
                f"devices, {x.device} and {tensor.device}"
            )
    counts, total = boxes_num.long(), boxes.shape[0]
    in_range = (counts >= 0) & (counts <= total)
    rule = f"{_OP}: boxes_num should hold counts from 0 to {total}"
    require_of_each(counts, in_range, ValueError, rule)
    rule = f"{_OP}: boxes_num should add up to the {total} boxes"
    require(counts.sum() == total, ValueError, rule, lambda: f", but adds up to {counts.sum()}")


def _fake(x: Tensor, boxes: Tensor, boxes_num: Tensor, rows: int, columns: int, *_: Any) -> Tensor:
    return x.new_empty((boxes.shape[0], x.shape[1], rows, columns))


def _grad_fake(
    grad: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    height: int,
    width: int,
    scale: Number,
    ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    return torch.empty(
        (boxes_num.shape[0], grad.shape[1], height, width),
        dtype=grad.dtype,
        device=grad.device,
        memory_format=torch.channels_last if channels_last else torch.contiguous_format,
    )


_kernel = Kernel("roi_align", _fake)
_grad_kernel = Kernel("roi_align_backward", _grad_fake)
_kernel.register_backward(RoIAlignFunction)
_route = Route(
    _kernel,
    RoIAlignFunction,
    roi_align_reference,
    check_values=_check_values,
    compiles_to_kernel={"cpu": 0, "cuda": 0},
)
