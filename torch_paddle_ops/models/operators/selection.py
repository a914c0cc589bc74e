"""Operators that pick each element from one of their operands."""

from typing import Any

import torch
from torch import Tensor

from ..translate import Number, Numbers, Old, Scalar, call, fitted, folds, is_constant, translates
from ._elementwise import INDEX_DTYPES, is_integral, operands


@translates("where", Old("where"))
def where(condition: Tensor, x: Tensor | Numbers, y: Tensor | Numbers) -> Tensor:
    if_true, if_false = operands(x, y)
    if is_constant(if_true):
        if_true = fitted(if_true, if_false)
    elif is_constant(if_false):
        if_false = fitted(if_false, if_true)
    return torch.where(condition, if_true, if_false)


@translates("clip", Old("clip", min=["Min", "min"], max=["Max", "max"]))
def clip(x: Tensor, min: Scalar, max: Scalar) -> Tensor:
    if is_constant(min) and is_constant(max):
        return x.clamp(_constant_bound(x, min), _constant_bound(x, max))
    # One call of clamp takes two numbers or two tensors.
    clipped = x.clamp(min=_constant_bound(x, min) if is_constant(min) else min)
    clipped = clipped.clamp(max=_constant_bound(x, max) if is_constant(max) else max)
    return clipped.to(call(getattr, x, "dtype"))


def _constant_bound(x: Tensor, bound: float) -> Any:
    if is_integral(x.dtype):
        return _integer_bound(x.dtype, bound)
    return fitted(bound, x)  # Paddle's missing bound is the largest float32


def _integer_bound(dtype: torch.dtype, bound: float) -> int:
    limits = torch.iinfo(dtype)
    return int(max(limits.min, min(bound, limits.max)))


@folds("clip")
def fold_clip(x: Numbers, min: Number, max: Number) -> Numbers | None:
    if x.dtype not in INDEX_DTYPES:
        return None
    lowest, highest = _integer_bound(x.dtype, min), _integer_bound(x.dtype, max)

    def clipped(item: Any) -> Any:
        if is_constant(item):
            return torch.sym_min(torch.sym_max(item, lowest), highest)
        return call(torch.sym_min, call(torch.sym_max, item, lowest), highest)

    return Numbers(tuple(map(clipped, x.items)), x.dtype, x.ndim)
