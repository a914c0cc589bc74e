"""The boxes that Paddle 1's detectors lay over each cell of a feature map."""

import math

import torch
from torch import Tensor

from ...ops._support.dtypes import compute_dtype
from ...ops._support.options import as_vector
from .arithmetic import round_ties_away


def anchor_boxes(
    features: Tensor, sizes: list[float], ratios: list[float], stride: list[float], offset: float
) -> Tensor:
    """(H, W, ratios * sizes, 4), in pixels. A ratio is a height over a width."""
    step, ratio = _vector(stride, features), _vector(ratios, features)
    # A box with the area of one cell is rounded to whole pixels, and then scaled to each size.
    base_width = round_ties_away((step[0] * step[1] / ratio).sqrt())
    base = torch.stack([base_width, round_ties_away(base_width * ratio)], -1)
    scales = _vector(sizes, features)[:, None] / step
    reach = ((base[:, None] * scales).flatten(0, 1) - 1) / 2
    centres = _cells(features) * step + offset * (step - 1)
    return torch.cat([centres - reach, centres + reach], -1)


def density_prior_boxes(
    features: Tensor,
    image: Tensor,
    sizes: list[float],
    densities: list[int],
    ratios: list[float],
    steps: list[float],
    offset: float,
) -> Tensor:
    """(H, W, priors, 4), in fractions of the image. A ratio is a width over a height.

    In each cell, the boxes of a size lie on a square grid, with its density as the side.
    """
    extent = _vector([image.shape[3], image.shape[2]], features)
    if 0 in steps:
        step = extent / _vector([features.shape[3], features.shape[2]], features)
    else:
        step = _vector(steps, features)
    side = step.mean().trunc()  # Paddle lays the grids out in whole pixels

    shifts, reaches = [], []
    for size, density in zip(sizes, densities, strict=True):
        spacing = torch.div(side, side.new_full((), density), rounding_mode="trunc")
        grid = (_grid(density, density, features).flatten(0, 1) + 0.5) * spacing - side / 2
        for ratio in ratios:
            reach = _vector([size * math.sqrt(ratio) / 2, size / math.sqrt(ratio) / 2], features)
            shifts.append(grid)
            reaches.append(reach.expand_as(grid))

    centres = (_cells(features) + offset) * step + torch.cat(shifts)
    reach = torch.cat(reaches)
    top_left = ((centres - reach) / extent).clamp(min=0)
    bottom_right = ((centres + reach) / extent).clamp(max=1)
    return torch.cat([top_left, bottom_right], -1)


def variances_like(boxes: Tensor, variances: list[float]) -> Tensor:
    return _vector(variances, boxes).expand_as(boxes).contiguous()


def _vector(values: list[float], like: Tensor) -> Tensor:
    """Half precision cannot hold coordinates."""
    return as_vector(values, compute_dtype(like.dtype), like.device)


def _grid(height: int, width: int, like: Tensor) -> Tensor:
    """(height, width, 2), with the x and the y of each point."""
    dtype = compute_dtype(like.dtype)
    x = torch.arange(width, dtype=dtype, device=like.device)
    y = torch.arange(height, dtype=dtype, device=like.device)
    return torch.stack(torch.broadcast_tensors(x, y[:, None]), -1)


def _cells(features: Tensor) -> Tensor:
    """(H, W, 1, 2), which broadcasts over the boxes of a cell."""
    return _grid(features.shape[2], features.shape[3], features)[:, :, None]
