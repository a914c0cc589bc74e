"""Paddle's simulated quantisation. A scale is the largest magnitude, and levels stay floats."""

import torch
from torch import Tensor

from .arithmetic import round_ties_away


def quantize(x: Tensor, scale: Tensor, top_level: int, ties_away: bool) -> Tensor:
    """The level of each element, where `scale` has `top_level`.

    The gradient is that of the scaling alone, so it passes straight through a later dequantisation.
    """
    levels, levels_per_unit = _levels(x, scale, top_level, ties_away)
    if x.requires_grad:
        levels = levels + _zeros_with_gradient(x) * levels_per_unit
    return levels.to(x.dtype)


def quantize_dequantize(x: Tensor, scale: Tensor, top_level: int, ties_away: bool) -> Tensor:
    """The value of each element's level. The gradient passes straight through, even if clipped."""
    levels, _ = _levels(x, scale, top_level, ties_away)
    rounded = (levels * scale.detach() / top_level).to(x.dtype)
    return rounded + _zeros_with_gradient(x) if x.requires_grad else rounded


def _levels(x: Tensor, scale: Tensor, top_level: int, ties_away: bool) -> tuple[Tensor, Tensor]:
    """Each step is Paddle's, since another rounding error could give another level."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    x, scale = x.detach().to(dtype), scale.detach().to(dtype)
    levels_per_unit = top_level * torch.where(scale <= 1e-30, scale + 1e-6, scale).reciprocal()
    if ties_away:
        levels = round_ties_away(x.clamp(-scale, scale) * levels_per_unit)
    else:
        levels = (x * levels_per_unit).round().clamp(-top_level - 1, top_level)
    return levels, levels_per_unit


def _zeros_with_gradient(x: Tensor) -> Tensor:
    return (x - x.detach()).nan_to_num()  # an infinity would leave NaN
