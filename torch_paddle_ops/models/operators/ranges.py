"""Operators that make evenly spaced numbers, and other regular patterns."""

import math
from typing import Any

import torch
from torch import Tensor

from ..runtime import arithmetic, numbers, ranges
from ..translate import (
    Numbers,
    Old,
    Scalar,
    Size,
    as_tensor,
    call,
    create,
    is_constant,
    translates,
)
from ._images import are_constants
from .creation import element, tensor_of


def _size_behind(tensor: Any) -> Any:
    """The integer that a tensor was made from, if any. Paddle casts a size to a range's dtype."""
    node = tensor.node
    while node.target == "to":
        node = node.args[0]
    filling = node.args[1] if node.target is torch.full else None
    if isinstance(filling, torch.fx.Node) and filling.target is not numbers.saturated:
        return tensor.tracer.proxy(filling)
    return None


def _bound(operand: Any, dtype: torch.dtype) -> Any:
    """A bound as a Python number, or None if it is a float that depends on the data."""
    if isinstance(operand, Numbers):
        (number,) = operand.items
        return element(number, dtype) if is_constant(number) else number
    if not operand.dtype.is_floating_point:
        return operand.item()
    if (size := _size_behind(operand)) is not None:
        return size
    return None if dtype.is_floating_point else operand.long().item()


def _constant_range(start: float, end: float, step: float, dtype: torch.dtype) -> Tensor:
    """Paddle works out the length in the range's dtype, and torch and ONNX each in their own."""
    if dtype in (torch.float32, torch.float64):
        first, last, stride = tensor_of([start, end, step], dtype)
        length = math.ceil(((last - first) / stride).item())
        are_whole = all(bound % 1 == 0 for bound in (start, end, step))
        if not are_whole or length != math.ceil((end - start) / step):
            end = start + (length - 0.5) * step  # where no rounding can change the length
    end = max(start, end) if step > 0 else min(start, end)
    return create(torch.arange, start, end, step, dtype=dtype)


def _reachable_end(start: Any, end: Any, step: Any) -> Size:
    """Where the end lies before the start, Paddle's range is empty and torch raises."""
    if not is_constant(step):
        length = -call(arithmetic.floored_quotient, start - end, step)
        return start + step * call(torch.sym_max, 0, length)
    is_size = not is_constant(end) and end.node.target == "size"
    if is_size and is_constant(start) and start <= 0 < step:
        return end
    return call(torch.sym_max if step > 0 else torch.sym_min, start, end)


@translates("arange", Old("range"))
def arange(
    start: Tensor | Numbers,
    end: Tensor | Numbers,
    step: Tensor | Numbers,
    *,
    dtype: torch.dtype | None,
) -> Tensor:
    operands, dtype = (start, end, step), dtype or start.dtype
    bounds = [_bound(operand, dtype) for operand in operands]
    if all(bound is not None and is_constant(bound) for bound in bounds):
        first, last, stride = bounds
        return _constant_range(first, last, stride, dtype)
    if any(bound is None or (is_constant(bound) and bound % 1) for bound in bounds):
        tensors = [as_tensor(operand) for operand in operands]
        converted = [each if each.dtype == dtype else each.to(dtype) for each in tensors]
        return call(ranges.float_range, *converted)

    first, last, stride = (int(bound) if is_constant(bound) else bound for bound in bounds)
    return create(torch.arange, first, _reachable_end(first, last, stride), stride, dtype=dtype)


def _converted(bound: Any, dtype: torch.dtype) -> Any:
    """For an integer result, Paddle drops the fractions of the bounds first."""
    if dtype.is_floating_point:
        return bound
    if is_constant(bound):
        return int(bound)
    is_tensor = bound.node.target == "reshape"  # and otherwise a size
    return bound.long() if is_tensor else bound


@translates("linspace", Old("linspace", number="Num"))
def linspace(start: Scalar, stop: Scalar, number: Size, *, dtype: torch.dtype | None) -> Tensor:
    dtype = dtype or torch.float32
    start, stop = _converted(start, dtype), _converted(stop, dtype)
    function = torch.linspace if are_constants([start, stop, number]) else ranges.linspace
    return create(function, start, stop, number, dtype=dtype)


@translates("logspace", Old("logspace"))
def logspace(start: Scalar, stop: Scalar, num: Size, base: float, *, dtype: torch.dtype) -> Tensor:
    start, stop, base = (_converted(number, dtype) for number in (start, stop, base))
    function = torch.logspace if are_constants([start, stop, num]) else ranges.logspace
    return create(function, start, stop, num, base, dtype=dtype)


@translates("eye", Old("eye"))
def eye(num_rows: Size, num_columns: Size = -1, *, dtype: torch.dtype = torch.float32) -> Tensor:
    if is_constant(num_columns) and num_columns == -1:
        return create(torch.eye, num_rows, dtype=dtype)
    return create(torch.eye, num_rows, num_columns, dtype=dtype)


@translates("tril_indices", Old("tril_indices", outputs=["out"]))
def tril_indices(*, rows: int, cols: int, offset: int, dtype: torch.dtype) -> Tensor:
    return create(torch.tril_indices, rows, cols, offset, dtype=dtype)


@translates("triu_indices", Old("triu_indices", outputs=["out"]))
def triu_indices(*, row: int, col: int, offset: int, dtype: torch.dtype) -> Tensor:
    return create(torch.triu_indices, row, col, offset, dtype=dtype)
