"""Arithmetic on sizes that every tracer can follow, and rounding that torch lacks."""

import torch
from torch import Tensor

from ..._core.torch_private import is_exporting
from ...ops._support import sizes
from ._open_sizes import is_open
from .linear import at_least_float32


def larger(a: int, b: int) -> int:
    """As torch.sym_max, which torch 2.11 cannot compile where both numbers are fixed."""
    return max(a, b) if torch.compiler.is_dynamo_compiling() else torch.sym_max(a, b)


def smaller(a: int, b: int) -> int:
    return sizes.smaller(a, b)


def as_integer(condition: bool) -> int:
    """int() would make a compiled graph fix the value, and ONNX keeps a product as a bool."""
    return torch.sym_ite(condition, 1, 0) if is_open(condition) else condition * 1


def floored_quotient(dividend: int, divisor: int) -> int:
    """As `//`, which torch exports to ONNX as a division that rounds towards zero."""
    if is_exporting():
        dividend -= dividend % divisor
    return dividend // divisor


def truncated_quotient(dividend: int, divisor: int) -> int:
    """Integer division that rounds towards zero."""
    # An export would keep only the branch that its example's signs take.
    sign = larger(smaller(divisor, 1), -1)
    dividend, divisor = sign * dividend, sign * divisor
    return larger(dividend, 0) // divisor - larger(-dividend, 0) // divisor


def round_ties_away(x: Tensor) -> Tensor:
    """Rounds a half away from zero. Adding 0.5 would also round up the float just below it."""
    whole = x.trunc()
    return torch.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


def divide(x: Tensor, divisor: float, rounding_mode: str | None = None) -> Tensor:
    """As torch.div, which on a GPU would multiply by the reciprocal of a number."""
    if x.is_cpu and not torch.compiler.is_compiling():
        return torch.div(x, divisor, rounding_mode=rounding_mode)
    wide = at_least_float32(x)  # since half precision may not hold it
    return torch.div(wide, wide.new_full((), divisor), rounding_mode=rounding_mode).to(x.dtype)
