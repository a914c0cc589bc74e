"""Resizing, where Paddle reads other positions than F.interpolate does."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ._in_torch import torch_has_resize
from .arithmetic import larger


def interpolate(
    x: Tensor,
    size: Sequence[int] | None = None,
    scale_factor: Sequence[float] | None = None,
    *,
    mode: str,
    alignment: str,
    centers_single: bool = False,
) -> Tensor:
    """Resizes the dimensions of `x` after the first two.

    Args:
        size: Of the result. Without it, `scale_factor` decides.
        scale_factor: If given, the positions that are read lie 1 / scale_factor apart.
        mode: As for F.interpolate.
        alignment: What the input and the result have in common. "corners" is the centres of
            their first and last elements, "edges" their outer edges, and "origin" the centre of
            their first elements.
        centers_single: Whether a size of 1 reads the middle of the input, and not its start.
    """
    old_size = x.shape[2:]
    if size is None:
        assert scale_factor is not None
        size = [scaled_size(old, scale) for old, scale in zip(old_size, scale_factor, strict=True)]
    if alignment == "corners":
        scale_factor = None

    reads_start = alignment == "edges" and not centers_single and any(new == 1 for new in size)
    if torch_has_resize(mode, alignment) and not reads_start:
        corners = None if mode == "nearest" else alignment == "corners"
        if scale_factor is None:
            return F.interpolate(x, size, mode=mode, align_corners=corners)
        if all(map(_torch_scales_alike, old_size, size, scale_factor)):
            return F.interpolate(x, None, scale_factor, mode, corners)

    if scale_factor is not None and all(old_size[d] == new for d, new in enumerate(size)):
        return x
    # Paddle finds the nearest element in float32, and rounding can decide which that is.
    dtype = torch.float32 if mode == "nearest" else torch.promote_types(x.dtype, torch.float32)
    for d in reversed(range(len(size))):
        old, new = old_size[d], size[d]
        if alignment == "corners":
            step = (old - 1) / larger(new - 1, 1)
        elif reads_start and new == 1:
            step = 0
        else:
            step = old / new if scale_factor is None else 1 / scale_factor[d]
        counts = torch.arange(new, dtype=dtype, device=x.device)
        positions = (counts + 0.5) * step - 0.5 if alignment == "edges" else counts * step
        if mode == "nearest":
            x = _read(x, 2 + d, positions + 0.5 if alignment == "corners" else positions)
        elif mode == "bicubic":
            x = _read_cubic(x, 2 + d, positions)
        else:
            x = _read_linear(x, 2 + d, positions)
    return x


def scaled_size(size: int, scale: float) -> int:
    """Paddle multiplies in the precision of the scale, which was float32 before Paddle 3.3."""
    product = size * scale
    mantissa, _ = math.frexp(scale)
    is_float32, is_short = (mantissa * 2**24).is_integer(), (mantissa * 2**8).is_integer()
    if is_float32 and not is_short:  # The product may round up to a whole number.
        product += 2.0 ** (math.floor(math.log2(product)) - 24)
    return torch.sym_int(product)


def _torch_scales_alike(old: int, new: int, scale: float) -> bool:
    if new != torch.sym_int(old * scale):
        return False
    # torch ignores the scale where the size comes out equal or doubled.
    return scale < 1 or scale == int(scale) or (new != old and new != 2 * old)


def _read(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """The elements at the whole part of each position. Beyond an end, that end repeats."""
    indices = positions.long().clamp(0, x.size(dim) - 1)
    if dim == x.ndim - 1:  # where index_select is several times slower
        return x.gather(dim, indices.expand(*x.shape[:-1], -1))
    return x.index_select(dim, indices)


def _along(weights: Tensor, x: Tensor, dim: int) -> Tensor:
    return weights.to(x.dtype).reshape([-1] + [1] * (x.ndim - 1 - dim))


def _read_linear(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    below = positions.floor()
    fraction = _along(positions - below, x, dim)
    return torch.lerp(_read(x, dim, below), _read(x, dim, below + 1), fraction)


def _read_cubic(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    """Keys's cubic convolution, with a = -0.75."""
    below, terms = positions.floor(), []
    for offset in (-1, 0, 1, 2):
        distance = (below + offset - positions).abs()
        if offset in (0, 1):
            weights = (1.25 * distance - 2.25) * distance**2 + 1
        else:
            weights = -0.75 * (distance - 1) * (distance - 2) ** 2
        terms.append(_read(x, dim, below + offset) * _along(weights, x, dim))
    return sum(terms[1:], terms[0])
