"""Boxes as corners, (x1, y1, x2, y2), and as centres and sizes.

`extra` is what a side has beyond x2 - x1: 1 where coordinates count pixels, and otherwise 0.
"""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import checks as check


class Sides(NamedTuple):
    """Boxes as a tensor for each side. Each is contiguous, so that torch's loops are vectorised."""

    x1: Tensor
    y1: Tensor
    x2: Tensor
    y2: Tensor

    @staticmethod
    def of(boxes: Tensor) -> "Sides":
        return Sides(*boxes.movedim(-1, 0).contiguous().unbind())


def check_boxes(op: str, name: str, boxes: Tensor) -> None:
    check.floating(op, name, boxes)
    if boxes.dim() != 2 or boxes.shape[1] != 4:
        raise ValueError(f"{op}: {name} should have shape (boxes, 4), but got {tuple(boxes.shape)}")


def read_numbers(op: str, name: str, values: Any, count: int | None = None) -> list[float]:
    """From a list, an array, a tensor or one number."""
    items = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(items, list | tuple):
        items = [items]
    if not all(isinstance(item, int | float | numbers.Real) for item in items):
        raise TypeError(f"{op}: {name} should be a list of numbers, but got {values!r}")
    if count is not None and len(items) != count:
        raise ValueError(f"{op}: {name} should hold {count} numbers, but got {len(items)}")
    return [float(item) for item in items]


def sizes_of(boxes: Tensor, extra: int) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2] + extra


def centres_and_sizes(boxes: Tensor, extra: int) -> tuple[Tensor, Tensor]:
    sizes = sizes_of(boxes, extra)
    return boxes[..., :2] + sizes / 2, sizes


def decode(priors: Tensor, shifts: Tensor, log_scales: Tensor, extra: int) -> Tensor:
    """Moves each prior by `shifts` of its own size, and scales it about its new centre."""
    prior_centres, prior_sizes = centres_and_sizes(priors, extra)
    centres = shifts * prior_sizes + prior_centres
    half_sizes = log_scales.exp() * prior_sizes / 2
    return torch.cat([centres - half_sizes, centres + half_sizes - extra], -1)


def shared_area(first: Sides, second: Sides) -> Tensor:
    """Of two sets of boxes, which broadcast."""
    width = torch.minimum(first.x2, second.x2) - torch.maximum(first.x1, second.x1)
    height = torch.minimum(first.y2, second.y2) - torch.maximum(first.y1, second.y1)
    return width.relu() * height.relu()
