"""The prior boxes of an SSD detector. It is composed of torch's operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.overrides import overridable
from ._support import checks as check
from ._support import options as option
from ._support.boxes import read_numbers
from ._support.dtypes import compute_dtype

_OP = "prior_box"
_SAME_RATIO = 1e-6  # aspect ratios that differ by less count as one


@overridable
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float] | float,
    max_sizes: Sequence[float] | float | None = None,
    aspect_ratios: Sequence[float] | float = [1.0],
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = [0.0, 0.0],
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The prior boxes of each cell of a feature map, in fractions of the image's size.

    Args:
        input: The feature map, (N, C, H, W). Its values are not read.
        image: The images, (N, C, height, width). Their values are not read.
        min_sizes: For each of these sides, in pixels, a cell has a box of each aspect ratio.
        max_sizes: One for each of those. It adds a square whose side is the two's geometric mean.
        aspect_ratios: Widths over heights. 1 always comes first, and repeats are left out.
        variance: Four numbers, which are returned for each box.
        flip: Follow each aspect ratio by its inverse.
        clip: Clamp the boxes to [0, 1].
        steps: The width and the height of a cell, in pixels. If either is 0, the cells fill the
            image.
        offset: Where the centre of a box lies within its cell.
        min_max_aspect_ratios_order: Put the square of ``max_sizes`` second, instead of last.
        name: Ignored.

    Returns:
        Boxes as ``x1, y1, x2, y2``, and their variances. Each is (H, W, priors, 4).

    Example:
        >>> boxes, _ = prior_box(torch.empty(1, 8, 1, 2), torch.empty(1, 3, 16, 32), [8])
        >>> boxes.tolist()
        [[[[0.125, 0.25, 0.375, 0.75]], [[0.625, 0.25, 0.875, 0.75]]]]
    """
    if name is not None:
        option.unused_name(_OP, name)
    _check_maps("input", input)
    _check_maps("image", image)
    option.flag(_OP, "flip", flip)
    option.flag(_OP, "clip", clip)
    option.flag(_OP, "min_max_aspect_ratios_order", min_max_aspect_ratios_order)
    ratios = _all_ratios(_positive_numbers("aspect_ratios", aspect_ratios), flip)
    sizes = _prior_sizes(min_sizes, max_sizes, ratios, min_max_aspect_ratios_order)
    variance = read_numbers(_OP, "variance", variance, 4)
    steps = read_numbers(_OP, "steps", steps, 2)
    if not all(0 <= step < math.inf for step in steps):
        raise ValueError(f"{_OP}: steps should be finite and not negative, but got {steps}")
    offset = option.number(_OP, "offset", offset)
    dtype, device = compute_dtype(input.dtype), input.device

    def edges(coordinate: int) -> tuple[Tensor, Tensor]:
        """The low and the high edges, (cells, priors), in x for coordinate 0 and in y for 1."""
        cells, pixels = input.shape[3 - coordinate], image.shape[3 - coordinate]
        centres = torch.arange(cells, dtype=dtype, device=device)[:, None] + offset
        centres = centres * steps[coordinate] if min(steps) > 0 else centres * pixels / cells
        half = option.as_vector([size[coordinate] / 2 for size in sizes], dtype, device)
        return (centres - half) / pixels, (centres + half) / pixels

    x1, x2 = edges(0)
    y1, y2 = edges(1)
    boxes = torch.stack(torch.broadcast_tensors(x1, y1[:, None], x2, y2[:, None]), -1)
    variances = option.as_vector(variance, dtype, device) * torch.ones_like(boxes)
    return boxes.clamp(0, 1) if clip else boxes, variances


def _check_maps(name: str, maps: Tensor) -> None:
    check.dense_tensor(_OP, name, maps)
    if maps.dim() != 4:
        raise ValueError(
            f"{_OP}: {name} should have shape (N, C, H, W), but got {tuple(maps.shape)}"
        )


def _positive_numbers(name: str, values: Any) -> list[float]:
    values = read_numbers(_OP, name, values)
    if not all(0 < value < math.inf for value in values):
        raise ValueError(f"{_OP}: {name} should be positive and finite, but got {values}")
    return values


def _all_ratios(aspect_ratios: list[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - earlier) >= _SAME_RATIO for earlier in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _prior_sizes(
    min_sizes: Any, max_sizes: Any, ratios: list[float], square_comes_second: bool
) -> list[tuple[float, float]]:
    """The width and the height of each of a cell's boxes."""
    min_sizes = _positive_numbers("min_sizes", min_sizes)
    max_sizes = [] if max_sizes is None else _positive_numbers("max_sizes", max_sizes)
    if not min_sizes:
        raise ValueError(f"{_OP}: min_sizes should hold at least one size")
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ValueError(
            f"{_OP}: max_sizes should hold one size for each of the {len(min_sizes)} min_sizes, "
            f"but got {len(max_sizes)}"
        )
    sizes = []
    for position, side in enumerate(min_sizes):
        group = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            mean_side = math.sqrt(side * max_sizes[position])
            group.insert(1 if square_comes_second else len(group), (mean_side, mean_side))
        sizes += group
    return sizes
