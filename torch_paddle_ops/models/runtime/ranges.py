"""Ranges whose length depends on the data, or on a size."""

import torch
from torch import Tensor

from ..._core.torch_private import is_exporting
from .arithmetic import larger


def float_range(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """As torch.arange, but the length is rounded as the bounds are, and not as float64 is."""
    dtype = start.dtype
    precise = torch.promote_types(dtype, torch.float32)
    start, end, step = (bound.reshape(()).to(precise) for bound in (start, end, step))
    length = ((end - start) / step).ceil().clamp(min=0).long().item()
    return (start + step * torch.arange(length, device=start.device)).to(dtype)


def linspace(
    start: Tensor | float, end: Tensor | float, steps: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """An export of torch.linspace would keep its example's number of steps."""
    if not is_exporting():
        return torch.linspace(start, end, steps, dtype=dtype, device=device)
    counts = torch.arange(steps, dtype=torch.float64, device=device)
    last = counts.new_full((), larger(steps - 1, 1))
    first, final = (counts.new_zeros(()) + bound for bound in (start, end))
    step = (final - first) / last
    # As in torch, each half counts from its own end, so that both ends are exact.
    from_start, from_end = first + step * counts, final - step * (last - counts)
    return torch.where(2 * counts < last, from_start, from_end).to(dtype)


def logspace(
    start: Tensor | float,
    end: Tensor | float,
    steps: int,
    base: float,
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """Likewise."""
    if not is_exporting():
        return torch.logspace(start, end, steps, base, dtype=dtype, device=device)
    exponents = linspace(start, end, steps, torch.float64, device)
    return (exponents.new_full((), base) ** exponents).to(dtype)


def element(start: int, step: int, length: int, index: int) -> int:
    """Of a range of integers."""
    if not -length <= index < length:
        raise IndexError(f"the model reads element {index} of a range of {length}")
    return start + step * (index % length)
