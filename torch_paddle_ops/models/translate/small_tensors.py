"""Small tensors that are kept in Python: shapes, counters and scalar constants."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..graph import Value
from ..runtime import numbers
from .tracing import Traced, active_trace, call, create, is_constant

MAX_NUMBERS = 64
_LARGEST_FLOAT16 = torch.finfo(torch.float16).max


@dataclass(frozen=True, eq=False)
class Numbers:
    """A 0-d or 1-d tensor whose elements are Python numbers.

    Floats are constants. An int or a bool may also be traced, as the size of an input is. So
    arithmetic on shapes never waits for a GPU, and stays symbolic under torch.compile.
    """

    items: tuple[Any, ...]
    dtype: torch.dtype
    ndim: int = 1
    # If they are the sizes of a tensor whose rank is in doubt. Reading `items` then checks it.
    shape_of: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items),) if self.ndim else ()


def as_tensor(value: Tensor | Numbers) -> Tensor:
    if not isinstance(value, Numbers):
        return value
    if value.shape_of is not None:
        sizes = create(numbers.vector, value.shape_of.size(), dtype=value.dtype)
        return declare(sizes, value.dtype, (None,))
    items, dtype = [fitted(item, value.dtype) for item in value.items], value.dtype
    if len(items) == 1:
        tensor: Any = create(torch.full, value.shape, items[0], dtype=dtype)
    elif all(map(is_constant, value.items)):
        tensor = create(torch.tensor, items, dtype=dtype)
    else:
        tensor = create(numbers.vector, items, dtype=dtype)
    return declare(tensor, dtype, value.shape)


def may_overflow(number: Any) -> bool:
    """Whether a constant is too large for some dtype that the module can be sent to."""
    return isinstance(number, int | float) and _LARGEST_FLOAT16 < abs(number) < math.inf


def fitted(number: Any, to: Tensor | torch.dtype) -> Any:
    """A number that stays finite in a tensor's dtype, or in what a dtype means to the module."""
    dtype = to if isinstance(to, torch.dtype) else to.dtype
    holds_no_floats = isinstance(dtype, torch.dtype) and not dtype.is_floating_point
    if holds_no_floats or not may_overflow(number):
        return number
    # Under autocast, a tensor need not have the module's dtype.
    present = to if isinstance(to, torch.dtype) else call(getattr, to, "dtype")
    return call(numbers.saturated, number, present)


def declare(tensor: Any, dtype: torch.dtype | None, shape: tuple[int | None, ...]) -> Tensor:
    """Gives an intermediate result a `dtype` and an `ndim` that are known while loading."""
    declared: Any = Traced(tensor.node, active_trace.get(), Value("", dtype, shape))
    return declared
