"""Resizing, where Paddle reads other positions than F.interpolate or ONNX's Resize does."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.torch_private import is_exporting, runs_while_compiling
from . import _resampling
from ._in_torch import onnx_scales_alike, torch_has_resize
from ._open_sizes import is_open
from .arithmetic import larger, smaller
from .linear import at_least_float32

_LARGEST_CHECKED_SIZE = 2**16


def interpolate(
    x: Tensor,
    size: Sequence[int] | None = None,
    scale_factor: Sequence[float] | None = None,
    *,
    mode: str,
    alignment: str,
    centers_single: bool = False,
    precise_rows: bool = False,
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
        precise_rows: Whether the rows' positions are found in float64, as in Paddle 3.3's
            bilinear resize. Only a result of integers shows the difference.
    """
    size = size or _scaled_sizes(x, scale_factor)
    if alignment == "corners":
        scale_factor = None
    single_reads_start = alignment == "edges" and not centers_single

    if torch_has_resize(mode, alignment, x.dtype):
        resize = _resized_by_onnx if is_exporting() else _resized_by_torch
        resized = resize(x, size, scale_factor, mode, alignment, single_reads_start)
        if resized is not None:
            return resized

    old_size = x.shape[2:]
    if scale_factor is not None and not is_open(*old_size, *size) and old_size == tuple(size):
        return x
    # Paddle finds the nearest element in float32, and rounding can decide which that is.
    dtype = torch.float32 if mode == "nearest" else torch.promote_types(x.dtype, torch.float32)
    positions = []
    for d, step in enumerate(_steps(old_size, size, scale_factor, alignment)):
        if single_reads_start:
            step = step * smaller(size[d] - 1, 1)
        counts = torch.arange(size[d], dtype=dtype, device=x.device)
        if alignment != "edges":
            positions.append(counts * step)
        elif precise_rows and d == 0:
            rounded_step = counts.new_full((), step)
            positions.append(((counts.double() + 0.5) * rounded_step - 0.5).to(dtype))
        else:
            positions.append((counts + 0.5) * step - 0.5)
    return _read(x, positions, mode, alignment)


def interpolate_antialiased(
    x: Tensor,
    size: Sequence[int] | None,
    scale_factor: Sequence[float] | None,
    mode: str,
    align_corners: bool,
) -> Tensor:
    """As F.interpolate with antialias=True, whose export to ONNX ignores the scale."""
    new_size = size or _scaled_sizes(x, scale_factor)
    # For a width of 1, torch's CPU kernel repeats the first row.
    if x.is_floating_point() and not is_exporting() and new_size[-1] != 1:
        widened = at_least_float32(x)  # as the CPU needs
        y = F.interpolate(widened, size, scale_factor, mode, align_corners, antialias=True)
        return y.to(x.dtype)

    steps = _steps(x.shape[2:], new_size, scale_factor, "corners" if align_corners else "edges")
    y = at_least_float32(x) if x.is_floating_point() else x.double()
    # Each turn resizes the last dimension, and swaps it with the one before.
    for new, step in zip(reversed(new_size), reversed(steps), strict=True):
        rounded_step = y.new_full((), step, dtype=torch.float32).to(y.dtype)
        weights = _resampling.antialiasing_weights(y.size(-1), new, rounded_step, mode)
        if x.is_floating_point():
            y = y @ weights.T
        else:  # Paddle takes only uint8, which it rounds after each turn.
            y = (y @ _resampling.in_fixed_point(weights).T + 0.5).floor().clamp(0, 255)
        y = y.transpose(2, 3)
    return y.to(x.dtype)


def scaled_size(size: int, scale: float) -> int:
    """Paddle multiplies in the precision of the scale, which was float32 before Paddle 3.3."""
    if is_open(size):  # ONNX would multiply in float32
        numerator, denominator = _as_fraction(scale)
        return size * numerator // denominator
    product = size * scale
    mantissa, _ = math.frexp(scale)
    is_float32, is_short = (mantissa * 2**24).is_integer(), (mantissa * 2**8).is_integer()
    if is_float32 and not is_short:  # The product may round up to a whole number.
        product += 2.0 ** (math.floor(math.log2(product)) - 24)
    return torch.sym_int(product)


@runs_while_compiling
def _as_fraction(scale: float) -> tuple[int, int]:
    """A numerator and a denominator that give the same sizes as `scale`."""
    fraction = Fraction(scale).limit_denominator(1000)
    if fraction != scale and not _gives_the_same_sizes(scale, *fraction.as_integer_ratio()):
        raise RuntimeError(
            f"this model cannot be exported with an open size that it resizes by {scale}, since "
            "the new size depends on how the product is rounded. Export with that size fixed."
        )
    return fraction.as_integer_ratio()


@functools.cache
def _gives_the_same_sizes(scale: float, numerator: int, denominator: int) -> bool:
    sizes = range(1, _LARGEST_CHECKED_SIZE + 1)
    return all(scaled_size(size, scale) == size * numerator // denominator for size in sizes)


def _scaled_sizes(x: Tensor, scale_factor: Sequence[float] | None) -> list[int]:
    assert scale_factor is not None
    return [scaled_size(old, scale) for old, scale in zip(x.shape[2:], scale_factor, strict=True)]


def _resized_by_torch(
    x: Tensor,
    size: Sequence[int],
    scale_factor: Sequence[float] | None,
    mode: str,
    alignment: str,
    single_reads_start: bool,
) -> Tensor | None:
    """None where F.interpolate would read other positions than Paddle."""
    if single_reads_start and any(new == 1 for new in size):
        return None
    corners = None if mode == "nearest" else alignment == "corners"
    if scale_factor is None:
        return F.interpolate(x, size, mode=mode, align_corners=corners)
    if all(map(_torch_scales_alike, x.shape[2:], size, scale_factor)):
        return F.interpolate(x, None, scale_factor, mode, corners)
    return None


def _torch_scales_alike(old: int, new: int, scale: float) -> bool:
    if new != torch.sym_int(old * scale):
        return False
    # torch ignores the scale where the size comes out equal or doubled.
    return scale < 1 or scale == int(scale) or (new != old and new != 2 * old)


def _resized_by_onnx(
    x: Tensor,
    size: Sequence[int],
    scale_factor: Sequence[float] | None,
    mode: str,
    alignment: str,
    single_reads_start: bool,
) -> Tensor | None:
    """None unless F.interpolate, and the Resize that it becomes, are right at every open size."""
    old_size = x.shape[2:]
    if mode == "nearest" or scale_factor is not None:
        if is_open(*old_size, *size):
            return None
        scales = [new / old for old, new in zip(old_size, size, strict=True)]
        if list(scale_factor or scales) != scales or not onnx_scales_alike(mode, scales):
            return None
    for dim, new in enumerate(size, start=2):
        if single_reads_start and (is_open(new) or new == 1):
            if mode == "bicubic":  # which reads the start's neighbour too
                return None
            # For a new size of 1, this leaves only the start to be read.
            old = x.size(dim)
            x = x.narrow(dim, 0, smaller(old, 1 + (new - 1) * old))
    corners = None if mode == "nearest" else alignment == "corners"
    return F.interpolate(x, size, mode=mode, align_corners=corners)


def _steps(
    old_size: Sequence[int],
    size: Sequence[int],
    scale_factor: Sequence[float] | None,
    alignment: str,
) -> list[float]:
    """How far apart the positions lie in each dimension. Nothing here branches on a size."""
    pairs = list(zip(old_size, size, strict=True))
    if alignment == "corners":
        return [(old - 1) * smaller(new - 1, 1) / larger(new - 1, 1) for old, new in pairs]
    if scale_factor is None:
        return [old / new for old, new in pairs]
    if not is_open(*old_size, *size):
        return [1 / scale for scale in scale_factor]
    # Paddle ignores the scale if no size changes, which a step of 1 imitates.
    changes = smaller(sum(larger(old - new, new - old) for old, new in pairs), 1)
    return [changes * (1 / scale) + (1 - changes) for scale in scale_factor]


def _read(x: Tensor, positions: Sequence[Tensor], mode: str, alignment: str) -> Tensor:
    """`positions` has a vector for each dimension after the first two."""
    if mode != "nearest" and not x.is_floating_point():
        if mode == "bicubic":
            raise TypeError(f"a bicubic resize takes floats, as in Paddle, but got {x.dtype}")
        return _resampling.read_linear_integers(x, positions)
    for dim, each in reversed(list(enumerate(positions, start=2))):
        if mode == "nearest":
            x = _resampling.read(x, dim, each + 0.5 if alignment == "corners" else each)
        elif mode == "bicubic":
            x = _resampling.read_cubic(x, dim, each)
        else:
            x = _resampling.read_linear(x, dim, each)
    return x
