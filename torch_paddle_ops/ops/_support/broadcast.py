"""Lines two operands up at an axis, in plain torch."""

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import checks as check
from .dtypes import compute_dtype, result_dtype
from .sizes import provably, same_size

Shape = tuple[int, ...]


def align(op: str, x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    """The shapes, padded with 1s so that lining up their ends lines them up at `axis`."""
    big, small = (x, y) if len(x) >= len(y) else (y, x)
    if (
        len(x) == len(y)
        and axis not in (-1, 0)
        and all(same_size(*pair) for pair in zip(x, y, strict=True))
    ):
        return x, y
    first = len(big) - len(small) if axis == -1 else axis
    while (
        len(x) != len(y)
        and first + len(small) > len(big)
        and len(small) > 1
        and provably(small[-1] == 1)
    ):
        small = small[:-1]
    if not 0 <= first <= len(big) - len(small):
        raise ValueError(
            f"{op}: axis should be -1 or from 0 to {len(big) - len(small)} for x of shape {x} and "
            f"y of shape {y}, but got {axis}"
        )
    for size, against in zip(small, big[first:], strict=False):
        if not (provably(size == 1) or provably(against == 1) or same_size(size, against)):
            raise ValueError(
                f"{op}: x of shape {x} and y of shape {y} do not line up at axis {axis}: size "
                f"{size} meets size {against}; pass the axis of {big} at which {small} starts"
            )
    if small:
        small += (1,) * (len(big) - first - len(small))
    return (x, small) if len(x) >= len(y) else (small, y)


def apply_aligned(op: str, combine: Callable[..., Tensor], x: Any, y: Any, axis: int) -> Tensor:
    """``combine`` of two tensors or numbers. Half types are computed in float32."""
    operands = [_check_operand(op, "x", x), _check_operand(op, "y", y)]
    shapes = [tuple(t.shape) if isinstance(t, Tensor) else () for t in operands]
    aligned = align(op, shapes[0], shapes[1], axis)
    dtype = _floating_result(*operands)
    for i, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            if len(aligned[i]) != len(shapes[i]):
                operand = operand.reshape(aligned[i])
            operands[i] = operand if dtype is None else operand.to(compute_dtype(dtype))
    result = combine(*operands)
    return result if dtype is None else result.to(dtype)


def _check_operand(op: str, name: str, value: Any) -> Any:
    if isinstance(value, int | float | complex | torch.SymInt | torch.SymFloat):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if is_dynamo_compiling() and type(value).__module__ == "numpy" and value.ndim == 0:
        # Dynamo shows a NumPy scalar as a 0-d array. It must promote as a number does.
        return torch.as_tensor(value).item()
    check.dense_tensor(op, name, value)
    if value.is_floating_point():
        check.floating(op, name, value)
    return value


def _floating_result(x: Any, y: Any) -> torch.dtype | None:
    """The dtype of the result if a floating tensor decides it."""
    tensors = [t for t in (x, y) if isinstance(t, Tensor)]
    is_complex = isinstance(x, complex) or isinstance(y, complex)
    if is_complex or any(t.is_complex() for t in tensors):
        return None
    if not any(t.is_floating_point() for t in tensors):
        return None
    return result_dtype(tensors[0], tensors[-1])
