"""Comparisons and bitwise operations that torch lacks."""

import torch
from torch import Tensor


def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """As torch.equal, but the answer is a tensor."""
    if x.shape != y.shape:
        return x.new_zeros((), dtype=torch.bool)
    return (x == y).all()


def logical_right_shift(x: Tensor, shift: Tensor) -> Tensor:
    """Shifts signed integers, filling in zeros where torch repeats the sign."""
    # The first step clears the sign, so that the others fill in zeros.
    halved = torch.bitwise_right_shift(x, 1) & torch.iinfo(x.dtype).max
    return torch.where(shift == 0, x, torch.bitwise_right_shift(halved, shift - 1))
