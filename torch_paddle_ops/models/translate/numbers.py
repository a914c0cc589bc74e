"""Small tensors that are kept in Python: shapes, counters and scalar constants."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..graph import Value
from ..runtime import numbers
from .tracing import Traced, active_trace, create, is_constant

MAX_NUMBERS = 64


@dataclass(frozen=True, eq=False)
class Numbers:
    """A 0-d or 1-d tensor whose elements are Python numbers.

    Floats are constants. An int or a bool may also be traced, as the size of an input is. So
    arithmetic on shapes never waits for a GPU, and stays symbolic under torch.compile.
    """

    items: tuple[Any, ...]
    dtype: torch.dtype
    ndim: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items),) if self.ndim else ()


def as_tensor(value: Tensor | Numbers) -> Tensor:
    if not isinstance(value, Numbers):
        return value
    items, dtype = value.items, value.dtype
    if len(items) == 1:
        tensor: Any = create(torch.full, value.shape, items[0], dtype=dtype)
    elif all(map(is_constant, items)):
        tensor = create(torch.tensor, list(items), dtype=dtype)
    else:
        tensor = create(numbers.vector, list(items), dtype=dtype)
    return declare(tensor, dtype, value.shape)


def declare(tensor: Any, dtype: torch.dtype | None, shape: tuple[int | None, ...]) -> Tensor:
    """Gives an intermediate result a `dtype` and an `ndim` that are known while loading."""
    declared: Any = Traced(tensor.node, active_trace.get(), Value("", dtype, shape))
    return declared
