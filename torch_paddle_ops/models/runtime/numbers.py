"""Between Python's numbers and tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor


def vector(items: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """As torch.tensor, which would make a compiled graph fix each size among the items."""
    return torch.stack([torch.full((), item, dtype=dtype, device=device) for item in items])


def saturated(number: float, dtype: torch.dtype) -> float:
    """The nearest number that is finite in `dtype`. A mask holds the likes of -1e9."""
    if not dtype.is_floating_point:
        return number
    limits = torch.finfo(dtype)
    return max(limits.min, min(number, limits.max))


def saturating_product(x: Tensor, factor: float) -> Tensor:
    """Finite even if the dtype cannot hold `factor`, since a softmax of -inf alone is NaN."""
    limits = torch.finfo(x.dtype)
    if abs(factor) <= limits.max:
        return x * factor
    return (x * factor).clamp(limits.min, limits.max)


def narrowed(x: Tensor, like: Tensor) -> Tensor:
    """In the dtype of `like`, where what was finite stays so."""
    if x.dtype == like.dtype:
        return x
    limits = torch.finfo(like.dtype)
    return torch.where(x.isinf(), x, x.clamp(limits.min, limits.max)).to(like.dtype)
