"""Rounding that neither torch nor Python has."""

import torch
from torch import Tensor


def truncated_quotient(dividend: int, divisor: int) -> int:
    """Integer division that rounds towards zero."""
    if dividend < 0:
        return -dividend // -divisor if divisor < 0 else -(-dividend // divisor)
    return -(dividend // -divisor) if divisor < 0 else dividend // divisor


def round_ties_away(x: Tensor) -> Tensor:
    """Rounds a half away from zero. Adding 0.5 would also round up the float just below it."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)
