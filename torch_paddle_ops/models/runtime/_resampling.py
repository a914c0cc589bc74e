"""Reads a tensor between its elements, as each of Paddle's resizing kernels does."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._core.torch_private import is_exporting


def read(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """The elements at the whole part of each position. Beyond an end, that end repeats."""
    indices = positions.long().clamp(0, x.size(dim) - 1)
    if dim == x.ndim - 1 and not is_exporting():  # torch's index_select is several times slower
        return x.gather(dim, indices.expand(*x.shape[:-1], -1))
    return x.index_select(dim, indices)


def _along(weights: Tensor, x: Tensor, dim: int) -> Tensor:
    return weights.to(x.dtype).reshape([-1] + [1] * (x.ndim - 1 - dim))


def read_linear(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    below = positions.floor()
    fraction = _along(positions - below, x, dim)
    return torch.lerp(read(x, dim, below), read(x, dim, below + 1), fraction)


def read_linear_integers(x: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """`positions` has a vector for each dimension after the first two.

    Paddle drops the fraction of the result, so a rounding error can take 1 off it. Hence the
    products and the sum are in float32, and in Paddle's order.
    """
    neighbours = []
    for each in positions:
        inside = each.clamp(min=0)
        below = inside.floor()
        fraction = inside - below
        neighbours.append([(below, 1 - fraction), (below + 1, fraction)])
    corners = list(itertools.product(*neighbours))
    if len(positions) == 2:  # column by column
        corners[1], corners[2] = corners[2], corners[1]

    floats, terms = x.float(), []
    for corner in corners:
        term = floats
        for dim, (indices, weights) in enumerate(corner, start=2):
            term = read(term, dim, indices) * _along(weights, term, dim)
        terms.append(term)
    return sum(terms[1:], terms[0]).to(x.dtype)


def _cubic_near(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic kernel, up to a distance of 1."""
    return ((a + 2) * distance - (a + 3)) * distance**2 + 1


def _cubic_far(distance: Tensor, a: float) -> Tensor:
    """The same from 1 to 2."""
    return a * (distance - 1) * (distance - 2) ** 2


def read_cubic(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    below, terms = positions.floor(), []
    for offset in (-1, 0, 1, 2):
        kernel = _cubic_near if offset in (0, 1) else _cubic_far
        weights = kernel((below + offset - positions).abs(), a=-0.75)
        terms.append(read(x, dim, below + offset) * _along(weights, x, dim))
    return sum(terms[1:], terms[0])


def antialiasing_weights(old: int, new: int, step: Tensor, mode: str) -> Tensor:
    """A row of `old` weights for each new element. The kernel widens with a step above 1."""
    old_centers = torch.arange(old, dtype=step.dtype, device=step.device) + 0.5
    new_centers = (torch.arange(new, dtype=step.dtype, device=step.device) + 0.5) * step
    distance = (old_centers - new_centers.unsqueeze(1)).abs() / step.clamp(min=1)
    if mode == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:
        far = _cubic_far(distance.clamp(max=2), a=-0.5)
        weights = torch.where(distance < 1, _cubic_near(distance, a=-0.5), far)
    return weights / weights.sum(1, keepdim=True)


def in_fixed_point(weights: Tensor) -> Tensor:
    """Rounds each row to int16, with as many bits after the point as fit, up to 22."""
    largest = weights.abs().amax(1, keepdim=True)
    bits = torch.log2((2**15 - 0.5) / largest).floor().clamp(max=22)
    return (weights * 2**bits).round() / 2**bits
