"""What the elementwise operators share: broadcasting, scalar operands, and folding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..runtime.numbers import saturating_product
from ..translate import (
    Numbers,
    Old,
    UnsupportedError,
    as_tensor,
    call,
    declared_shape,
    is_constant,
    may_overflow,
)

# Python's integers never overflow, so they can stand only for dtypes that are unlikely to.
INDEX_DTYPES = (torch.int32, torch.int64)


def old_elementwise(suffix: str, **options: Any) -> Old:
    return Old(f"elementwise_{suffix}", ignores=["x_data_format", "y_data_format"], **options)


def is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def in_dtype_of(x: Tensor, other: Tensor) -> Tensor:
    """`other`, for a call that refuses the mixed dtypes that autocast gives."""
    return other if is_integral(x.dtype) else other.type_as(x)


def product(x: Any, y: Any, dtype: torch.dtype) -> Any:
    """Either may be a Python number."""
    tensor, factor = (y, x) if is_constant(x) else (x, y)
    if dtype.is_floating_point and may_overflow(factor):
        return call(saturating_product, tensor, factor)
    return x * y


def aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`axis` is where the first dimension of the lower-rank operand goes. -1 aligns their ends."""
    if axis == -1 or x.ndim == y.ndim:
        return x, y
    if x.ndim < y.ndim:
        return aligned(y, x, axis)[::-1]
    trailing = x.ndim - axis - y.ndim
    if axis < 0 or trailing < 0:
        raise UnsupportedError(f"axis={axis} for operands of rank {x.ndim} and {y.ndim}")
    return x, y.reshape([*y.shape, *[1] * trailing]) if trailing else y


def operands(x: Tensor | Numbers, y: Tensor | Numbers, axis: int = -1) -> tuple[Any, Any]:
    """Two operands that broadcast as in torch. One of them may be a Python number."""
    if isinstance(y, Numbers) and _can_be_number(y, beside=x):
        return as_tensor(x), y.items[0]
    if isinstance(x, Numbers) and _can_be_number(x, beside=y):
        return x.items[0], as_tensor(y)
    return aligned(as_tensor(x), as_tensor(y), axis)


def _can_be_number(numbers: Numbers, beside: Tensor | Numbers) -> bool:
    """Whether the result would have the same dtype and rank with a Python number."""
    if len(numbers.items) != 1 or numbers.dtype == torch.bool or numbers.dtype is not beside.dtype:
        return False
    shape = beside.shape if isinstance(beside, Numbers) else declared_shape(beside)
    return numbers.ndim == 0 or bool(shape)


def fold_pairs(
    x: Numbers,
    y: Numbers,
    on_tensors: Callable[[Any, Any], Any],
    on_traced: Callable[[Any, Any], Any] | None = None,
    dtype: torch.dtype | None = None,
) -> Numbers | None:
    """Applies a function to each pair of elements.

    Constants are computed by torch, so that they round and overflow as their dtype does. A pair
    with a traced number goes to `on_traced`, if that function differs.
    """
    count = len(y.items) if len(x.items) == 1 else len(x.items)
    if x.dtype != y.dtype or len(y.items) not in (1, count):
        return None
    if x.dtype not in (*INDEX_DTYPES, torch.bool) and not all(map(is_constant, x.items + y.items)):
        return None
    results = []
    for pair in zip(_repeated(x, count), _repeated(y, count), strict=True):
        if all(map(is_constant, pair)):
            left, right = torch.tensor(pair, dtype=x.dtype, device="cpu")
            results.append(on_tensors(left, right).item())
        else:
            results.append((on_traced or on_tensors)(*pair))
    return Numbers(tuple(results), dtype or x.dtype, max(x.ndim, y.ndim))


def _repeated(numbers: Numbers, count: int) -> tuple[Any, ...]:
    return numbers.items * count if len(numbers.items) == 1 else numbers.items
