"""Comparisons and bitwise operations that torch lacks."""

import torch
from torch import Tensor

from ._open_sizes import is_open
from .arithmetic import smaller


def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """As torch.equal, but the answer is a tensor."""
    if x.ndim == y.ndim and is_open(*x.shape, *y.shape):
        same_shape = x.new_ones((), dtype=torch.bool)
        for dim, (first, second) in enumerate(zip(x.shape, y.shape, strict=True)):
            same_shape = same_shape & (x.new_full((), first - second, dtype=torch.int64) == 0)
            # The elements are compared even if the shapes differ, so both are cut to fit.
            shared = torch.arange(smaller(first, second), device=x.device)
            x, y = x.index_select(dim, shared), y.index_select(dim, shared)
        return same_shape & (x == y).all()
    if x.shape != y.shape:
        return x.new_zeros((), dtype=torch.bool)
    return (x == y).all()


def logical_right_shift(x: Tensor, shift: Tensor) -> Tensor:
    """Shifts signed integers, filling in zeros where torch repeats the sign."""
    # The first step clears the sign, so that the others fill in zeros.
    halved = torch.bitwise_right_shift(x, 1) & torch.iinfo(x.dtype).max
    return torch.where(shift == 0, x, torch.bitwise_right_shift(halved, shift - 1))
