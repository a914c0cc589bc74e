"""Lines two operands up at an axis, in plain torch."""

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import checks as check
from .dtypes import compute_dtype, result_dtype
from .options import is_numpy_scalar
from .sizes import provably, same_size

Shape = tuple[int, ...]


def align(op: str, x: Shape, y: Shape, axis: int) -> tuple[Shape, Shape]:
    """The shapes, padded with 1s so that lining up their ends lines them up at `axis`."""
    same_rank = len(x) == len(y)
    if same_rank and axis not in (-1, 0) and all(same_size(x[i], y[i]) for i in range(len(x))):
        return x, y  # equal shapes ignore the axis

    x_is_longer = len(x) >= len(y)
    longer, shorter = (x, y) if x_is_longer else (y, x)
    start = len(longer) - len(shorter) if axis == -1 else axis
    if not same_rank:
        shorter = _without_protruding_ones(shorter, room=len(longer) - start)
    last_start = len(longer) - len(shorter)
    if not 0 <= start <= last_start:
        raise ValueError(
            f"{op}: axis should be -1 or from 0 to {last_start} for x of shape {x} and "
            f"y of shape {y}, but got {axis}"
        )
    for size, against in zip(shorter, longer[start:], strict=False):
        if not (provably(size == 1) or provably(against == 1) or same_size(size, against)):
            raise ValueError(
                f"{op}: x of shape {x} and y of shape {y} do not line up at axis {axis}: size "
                f"{size} meets size {against}; pass the axis of {longer} at which {shorter} starts"
            )
    if shorter:  # a 0-d operand stays one, since that affects promotion
        shorter += (1,) * (last_start - start)
    return (x, shorter) if x_is_longer else (shorter, y)


def _without_protruding_ones(shape: Shape, room: int) -> Shape:
    """Drops trailing 1s until the shape fits `room` dimensions, as Paddle does."""
    while len(shape) > max(room, 1) and provably(shape[-1] == 1):
        shape = shape[:-1]
    return shape


def apply_aligned(op: str, combine: Callable[..., Tensor], x: Any, y: Any, axis: int) -> Tensor:
    """``combine`` of two tensors or numbers. Half types are computed in float32."""
    x, y = _check_operand(op, "x", x), _check_operand(op, "y", y)
    x_shape, y_shape = align(op, _shape_of(x), _shape_of(y), axis)
    dtype = _floating_result(x, y)

    def prepare(operand: Any, shape: Shape) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        if len(shape) != operand.dim():
            operand = operand.reshape(shape)
        return operand if dtype is None else operand.to(compute_dtype(dtype))

    result = combine(prepare(x, x_shape), prepare(y, y_shape))
    return result if dtype is None else result.to(dtype)


def _shape_of(operand: Any) -> Shape:
    return tuple(operand.shape) if isinstance(operand, Tensor) else ()


def _check_operand(op: str, name: str, value: Any) -> Any:
    if isinstance(value, int | float | complex | torch.SymInt | torch.SymFloat):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if is_dynamo_compiling() and is_numpy_scalar(value):
        # It must promote as a number does, and not as a 0-d tensor.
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
