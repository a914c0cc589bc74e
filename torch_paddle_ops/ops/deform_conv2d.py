"""Deformable convolution.

For each output position, the input is sampled at every tap of the kernel. Those samples, the
*columns*, are then multiplied by the weight as in any convolution. A kernel takes the samples, and
torch multiplies.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.gradients import Gradients, reference_gradients
from .._core.overrides import overridable
from .._core.route import can_read_values
from ._support import checks as check
from ._support import options as option
from ._support.deformed_taps import Pair, Window, sample_columns
from ._support.dtypes import common_dtype, compute_dtype
from ._support.sizes import has_shape

_OP = "deform_conv2d"
COLUMNS_AT_ONCE = 2**22  # the elements of a part of the batch, unless one image has more
GPU_COLUMNS_AT_ONCE = 2**26  # with small parts, a GPU would wait for their many launches


@overridable
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution in which each tap of the kernel reads the input at an offset of its own.

    The input is interpolated bilinearly, and is 0 outside the image. Below, the kernel has
    K = kh * kw taps, the result is (N, O, h, w), and D is ``deformable_groups``.

    Args:
        x: (N, C, H, W).
        offset: (N, D * K * 2, h, w), in pixels. Each tap has its y, and then its x.
        weight: (O, C / groups, kh, kw).
        bias: (O,).
        stride: One number, or one for the height and one for the width.
        padding: Likewise. It is added on both sides.
        dilation: Likewise.
        deformable_groups: The number of runs of channels that have their own offsets and mask.
        groups: As in ``conv2d``.
        mask: (N, D * K, h, w), with a factor for each tap.
        name: Ignored.

    Example:
        >>> x, offset = torch.tensor([[[[2.0, 4.0]]]]), torch.zeros(1, 2, 1, 2)
        >>> offset[:, 1] = 0.5  # half a pixel to the right
        >>> deform_conv2d(x, offset, torch.ones(1, 1, 1, 1))
        tensor([[[[3., 2.]]]])
    """
    if name is not None:
        option.unused_name(_OP, name)
    _check_maps("x", x, "(N, C, H, W)")
    _check_maps("weight", weight, "(O, C / groups, kh, kw)")
    kernel_size = (weight.shape[2], weight.shape[3])
    window = read_window(_OP, kernel_size, stride, padding, dilation, deformable_groups, groups)
    _check_shapes(x, offset, weight, bias, mask, window)

    result_dtype = common_dtype(x, offset, weight, bias, mask)
    dtype = compute_dtype(result_dtype)
    tensors = [
        x.to(dtype),
        offset.to(dtype),
        weight.to(dtype),
        None if mask is None else mask.to(dtype),
    ]
    is_eager = all(can_read_values(tensor) for tensor in tensors if tensor is not None)
    convolve: Callable[..., Tensor] = _DeformConv2d.apply if is_eager else deform_conv2d_reference
    output = convolve(*tensors, window)
    if bias is not None:
        output = output + bias[:, None, None]
    return output.to(result_dtype)


def read_window(
    op: str,
    kernel_size: Pair,
    stride: Any,
    padding: Any,
    dilation: Any,
    deformable_groups: int,
    groups: int,
) -> Window:
    return Window(
        kernel_size,
        read_pair(op, "stride", stride, least=1),
        read_pair(op, "padding", padding, least=0),
        read_pair(op, "dilation", dilation, least=1),
        option.positive_integer(op, "deformable_groups", deformable_groups),
        option.positive_integer(op, "groups", groups),
    )


def read_pair(op: str, name: str, value: Any, least: int) -> Pair:
    items = value if isinstance(value, list | tuple) else (value, value)
    if len(items) != 2:
        raise ValueError(f"{op}: {name} should be one int or two, but got {value!r}")
    first, second = option.integer(op, name, items[0]), option.integer(op, name, items[1])
    if not (least <= first < 2**31 and least <= second < 2**31):
        raise ValueError(f"{op}: {name} should be from {least} to 2^31 - 1, but got {value!r}")
    return first, second


def _check_maps(name: str, maps: Tensor, shape: str) -> None:
    check.floating(_OP, name, maps)
    if maps.dim() != 4:
        raise ValueError(f"{_OP}: {name} should have shape {shape}, but got {tuple(maps.shape)}")


def _check_shapes(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: Window,
) -> None:
    images, channels, height, width = x.shape
    outputs, grouped_channels, kernel_height, kernel_width = weight.shape
    if (
        channels != grouped_channels * window.groups
        or outputs % window.groups
        or not weight.numel()
    ):
        raise ValueError(
            f"{_OP}: weight should have shape (O, {channels} / groups, kh, kw), with no size of 0 "
            f"and with O a multiple of groups={window.groups}, but got {tuple(weight.shape)}"
        )
    if channels % window.deformable_groups:
        raise ValueError(
            f"{_OP}: deformable_groups should divide the {channels} channels of x, but got "
            f"{window.deformable_groups}"
        )
    rows, columns = window.output_size(height, 0), window.output_size(width, 1)
    if rows < 1 or columns < 1:
        raise ValueError(
            f"{_OP}: x should be at least as large as the dilated kernel once it is padded, but "
            f"got shape {tuple(x.shape)} for a weight of shape {tuple(weight.shape)}"
        )
    taps = window.deformable_groups * kernel_height * kernel_width
    _check_shape("offset", offset, (images, 2 * taps, rows, columns))
    if mask is not None:
        _check_shape("mask", mask, (images, taps, rows, columns))
    if bias is not None:
        _check_shape("bias", bias, (outputs,))


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    check.floating(_OP, name, tensor)
    if not has_shape(tensor, shape):
        raise ValueError(
            f"{_OP}: {name} should have shape {shape} to match x, weight and the options, but got "
            f"{tuple(tensor.shape)}"
        )


class _DeformConv2d(torch.autograd.Function):
    """Holds the columns of a few images at a time, and samples them again in backward."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, window: Window
    ) -> Tensor:
        ctx.save_for_backward(x, offset, weight, mask)
        ctx.window = window
        output = x.new_empty(x.shape[0], weight.shape[0], *offset.shape[2:])
        matrices = _as_matrices(weight, window)
        for part in _parts_of_batch(x, offset, window):
            part_mask = None if mask is None else mask[part]
            columns = sample_columns(x[part], offset[part], part_mask, window, is_eager=True)
            output[part] = _as_maps(_multiply(columns, matrices.mT), offset[part])
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        x, offset, weight, mask = ctx.saved_tensors
        window = ctx.window
        if torch.is_grad_enabled() or not can_read_values(grad):
            arguments = (x, offset, weight, mask, window)
            return reference_gradients(ctx, grad, deform_conv2d_reference, *arguments)

        needs_x, needs_offset, needs_weight, needs_mask, _ = ctx.needs_input_grad
        sampled = {"x": (x, needs_x), "offset": (offset, needs_offset), "mask": (mask, needs_mask)}
        grads = {name: torch.empty_like(t) for name, (t, needed) in sampled.items() if needed}
        matrices = _as_matrices(weight, window)
        grad_matrices = torch.zeros_like(matrices)
        for part in _parts_of_batch(x, offset, window):
            leaves: dict[str, Any] = {
                name: None if tensor is None else tensor[part].detach().requires_grad_(needed)
                for name, (tensor, needed) in sampled.items()
            }
            with torch.enable_grad():
                columns = sample_columns(**leaves, window=window, is_eager=True)
            grad_rows = _as_rows(grad[part], window)
            if needs_weight:
                grad_matrices += _multiply(grad_rows.mT, columns)
            if grads:
                wanted = [leaves[name] for name in grads]
                found = torch.autograd.grad(columns, wanted, _multiply(grad_rows, matrices))
                for whole, of_part in zip(grads.values(), found, strict=True):
                    whole[part] = of_part
        grad_weight = _as_weight(grad_matrices, weight) if needs_weight else None
        return grads.get("x"), grads.get("offset"), grad_weight, grads.get("mask"), None


def _parts_of_batch(x: Tensor, offset: Tensor, window: Window) -> list[slice]:
    images, channels = x.shape[:2]
    for_an_image = channels * math.prod(window.kernel_size) * math.prod(offset.shape[2:])
    at_once = COLUMNS_AT_ONCE if x.is_cpu else GPU_COLUMNS_AT_ONCE
    step = max(1, at_once // for_an_image)
    return [slice(start, start + step) for start in range(0, max(images, 1), step)]


def deform_conv2d_reference(
    x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None, window: Window
) -> Tensor:
    columns = sample_columns(x, offset, mask, window, is_eager=False)
    rows = _multiply(columns, _as_matrices(weight, window).mT)
    return _as_maps(rows, offset).clone(memory_format=torch.contiguous_format)


def _as_matrices(weight: Tensor, window: Window) -> Tensor:
    """(groups, O / groups, K * C / groups)."""
    return weight.movedim(1, 3).flatten(1).unflatten(0, (window.groups, -1))


def _as_weight(matrices: Tensor, like: Tensor) -> Tensor:
    outputs, channels, height, width = like.shape
    return matrices.reshape(outputs, height, width, channels).movedim(3, 1)


def _as_rows(maps: Tensor, window: Window) -> Tensor:
    """From (N, O, h, w) to (groups, N * h * w, O / groups)."""
    return maps.unflatten(1, (window.groups, -1)).permute(1, 0, 3, 4, 2).flatten(1, 3)


def _as_maps(rows: Tensor, offset: Tensor) -> Tensor:
    images, _, height, width = offset.shape
    return rows.unflatten(1, (images, height, width)).permute(1, 0, 4, 2, 3).flatten(1, 2)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """In the operands' own dtype, even under autocast."""
    device = left.device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if is_cast else contextlib.nullcontext():
        return torch.bmm(left, right)
