"""Ranges whose length depends on the data."""

import torch
from torch import Tensor


def float_range(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """As torch.arange, but the length is rounded as the bounds are, and not as float64 is."""
    dtype = start.dtype
    precise = torch.promote_types(dtype, torch.float32)
    start, end, step = (bound.reshape(()).to(precise) for bound in (start, end, step))
    length = ((end - start) / step).ceil().clamp(min=0).long().item()
    return (start + step * torch.arange(length, device=start.device)).to(dtype)


def element(start: int, step: int, length: int, index: int) -> int:
    """Of a range of integers."""
    if not -length <= index < length:
        raise IndexError(f"the model reads element {index} of a range of {length}")
    return start + step * (index % length)
