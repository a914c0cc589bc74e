"""Rounding that neither torch nor Python has."""

import torch
from torch import Tensor

from ..._core.torch_private import is_exporting


def floored_quotient(dividend: int, divisor: int) -> int:
    """As `//`, which torch exports to ONNX as a division that rounds towards zero."""
    if is_exporting():
        dividend -= dividend % divisor
    return dividend // divisor


def truncated_quotient(dividend: int, divisor: int) -> int:
    """Integer division that rounds towards zero."""
    if divisor < 0:
        dividend, divisor = -dividend, -divisor
    # An export would keep only the branch that its example's sign takes.
    return torch.sym_max(dividend, 0) // divisor - torch.sym_max(-dividend, 0) // divisor


def round_ties_away(x: Tensor) -> Tensor:
    """Rounds a half away from zero. Adding 0.5 would also round up the float just below it."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)
