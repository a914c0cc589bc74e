"""Samples an image at the moved taps of a deformable convolution.

A sample is a weighted sum of four pixels, each a row of channels. grid_sample is no use here: it
rounds positions, so a tap that lies exactly on a pixel would get the slope of either side.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.gradients import Gradients
from ..._core.kernel import Kernel
from ..._core.route import Route

Pair = tuple[int, int]

_FAR = 2.0**40  # an offset that leaves any image, and still fits an index
# Rows and columns of zeros around the image. A tap that is wholly outside reads the two after it.
_BEFORE, _AFTER = 1, 2


class Window(NamedTuple):
    """How the kernel moves over the input. Each pair is for the height, then the width."""

    kernel_size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    deformable_groups: int
    groups: int

    def output_size(self, input_size: int, dim: int) -> int:
        reach = self.dilation[dim] * (self.kernel_size[dim] - 1) + 1
        return (input_size + 2 * self.padding[dim] - reach) // self.stride[dim] + 1

    def as_numbers(self) -> list[int]:
        """As the kernels take it. They have no use for `groups`."""
        pairs = (*self.kernel_size, *self.stride, *self.padding, *self.dilation)
        return [*pairs, self.deformable_groups]

    @staticmethod
    def from_numbers(numbers: Sequence[int]) -> "Window":
        kernel_size, stride, padding, dilation = zip(numbers[0:8:2], numbers[1:8:2], strict=True)
        return Window(kernel_size, stride, padding, dilation, numbers[8], groups=1)


def sample_columns(
    x: Tensor, offset: Tensor, mask: Tensor | None, window: Window, is_eager: bool
) -> Tensor:
    """The samples of each output position, as (groups, N * h * w, K * C / groups).

    With `is_eager`, the tensors must be plain, and the result has only a first derivative.
    """
    if is_eager:
        samples = _route(x, offset, mask, window.as_numbers())
    else:
        samples = _samples_reference(x, offset, mask, window, _sum_by_corner)
    return (
        samples.unflatten(2, (window.groups, x.shape[1] // window.groups)).movedim(2, 0).flatten(2)
    )


class _DeformedTaps(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, offset: Tensor, mask: Tensor | None, window: list[int]
    ) -> Tensor:
        ctx.save_for_backward(x, offset, mask)
        ctx.window = window
        return _kernel(x, offset, mask, window)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return *_grad_kernel(grad, *ctx.saved_tensors, ctx.window, ctx.needs_input_grad[0]), None


def _samples_without_kernel(
    x: Tensor, offset: Tensor, mask: Tensor | None, window: list[int]
) -> Tensor:
    return _samples_reference(x, offset, mask, Window.from_numbers(window), _sum_in_one_pass)


def _samples_reference(
    x: Tensor, offset: Tensor, mask: Tensor | None, window: Window, add_up: Callable[..., Tensor]
) -> Tensor:
    """(N * h * w, K, C)."""
    images, channels, height, width = x.shape
    rows, columns = offset.shape[2:]
    runs, taps = window.deformable_groups, window.kernel_size[0] * window.kernel_size[1]
    padded = F.pad(x.movedim(1, 3), (0, 0, _BEFORE, _AFTER, _BEFORE, _AFTER))
    pixels = padded.unflatten(3, (runs, channels // runs)).flatten(0, 3)

    def by_position(maps: Tensor) -> Tensor:
        """From (N, D * K, h, w) to (N, h, w, kh, kw, D)."""
        return maps.unflatten(1, (runs, *window.kernel_size)).permute(0, 4, 5, 2, 3, 1)

    start_y = _undeformed(window, 0, rows, x.device)[:, None, :, None, None]
    start_x = _undeformed(window, 1, columns, x.device)[:, None, :, None]
    top, down = _locate(start_y, by_position(offset[:, 0::2]), height)
    left, across = _locate(start_x, by_position(offset[:, 1::2]), width)

    image = torch.arange(images, device=x.device)[:, None, None, None, None, None]
    padded_height, padded_width = padded.shape[1:3]
    first = ((image * padded_height + top) * padded_width + left) * runs
    first = first + torch.arange(runs, device=x.device)
    below = first + padded_width * runs
    corners = [first, first + runs, below, below + runs]
    upper, lower = 1 - down, down
    if mask is not None:
        upper, lower = upper * by_position(mask), lower * by_position(mask)
    weights = [upper * (1 - across), upper * across, lower * (1 - across), lower * across]

    return add_up(pixels, corners, weights).reshape(images * rows * columns, taps, channels)


def _undeformed(window: Window, dim: int, positions: int, device: torch.device) -> Tensor:
    """Where a plain convolution reads along one dimension, as (positions, taps)."""
    starts = torch.arange(positions, device=device) * window.stride[dim] - window.padding[dim]
    taps = torch.arange(window.kernel_size[dim], device=device) * window.dilation[dim]
    return starts[:, None] + taps


def _locate(start: Tensor, offset: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The pixel of the padded image at or before each tap, and how far past it the tap lies."""
    offset = offset.clamp(-_FAR, _FAR)
    whole = offset.detach().nan_to_num().floor()
    fraction = offset - whole  # it keeps a NaN
    pixel = start + whole.long()
    # As in Paddle, a tap at exactly -1 is outside, and so its offset has no gradient.
    is_outside = (pixel < -1) | ((pixel == -1) & (fraction == 0)) | (pixel >= size)
    return torch.where(is_outside, size, pixel) + _BEFORE, fraction


def _sum_in_one_pass(pixels: Tensor, corners: list[Tensor], weights: list[Tensor]) -> Tensor:
    """embedding_bag has no second derivative, and does not work under torch.func."""
    bags, factors = (torch.stack(each, -1).flatten(0, -2) for each in (corners, weights))
    return F.embedding_bag(bags, pixels, mode="sum", per_sample_weights=factors)


def _sum_by_corner(pixels: Tensor, corners: list[Tensor], weights: list[Tensor]) -> Tensor:
    terms = [
        pixels.index_select(0, corner.flatten()) * weight.flatten()[:, None]
        for corner, weight in zip(corners, weights, strict=True)
    ]
    return terms[0] + terms[1] + terms[2] + terms[3]


def _fake(x: Tensor, offset: Tensor, mask: Tensor | None, window: list[int]) -> Tensor:
    images, _, rows, columns = offset.shape
    return x.new_empty(images * rows * columns, window[0] * window[1], x.shape[1])


def _grad_fake(
    grad: Tensor, x: Tensor, offset: Tensor, mask: Tensor | None, window: list[int], need_x: bool
) -> Gradients:
    grad_x = x.new_empty(x.movedim(1, 3).shape).movedim(3, 1) if need_x else None
    return grad_x, x.new_empty(offset.shape), None if mask is None else x.new_empty(mask.shape)


_kernel = Kernel("deformed_taps", _fake)
_grad_kernel = Kernel("deformed_taps_backward", _grad_fake)
_route = Route(_kernel, _DeformedTaps, _samples_without_kernel)
