"""Samples an image at the moved taps of a deformable convolution.

A sample is a weighted sum of four pixels, each a row of channels. grid_sample is no use here: it
rounds positions, so a tap that lies exactly on a pixel would get the slope of either side.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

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


def sample_columns(
    x: Tensor, offset: Tensor, mask: Tensor | None, window: Window, is_eager: bool
) -> Tensor:
    """The samples of each output position, as (groups, N * h * w, K * C / groups)."""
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

    samples = (_sum_in_one_pass if is_eager else _sum_by_corner)(pixels, corners, weights)
    samples = samples.reshape(
        images * rows * columns, taps, window.groups, channels // window.groups
    )
    return samples.movedim(2, 0).flatten(2)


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
