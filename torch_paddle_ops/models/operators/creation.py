"""Operators that make a tensor from nothing but sizes and constants."""

from typing import Any

import torch
from torch import Tensor

from ..translate import (
    Number,
    Numbers,
    Old,
    Size,
    constant,
    create,
    fitted,
    is_constant,
    may_overflow,
    translates,
)

# A vector with more elements than a Paddle tensor can have axes is neither a shape nor an option.
MAX_RANK = 9


def tensor_of(values: list[float], dtype: torch.dtype) -> Tensor:
    """Converts as C++ does, where torch.tensor would refuse a value that is out of range."""
    is_exact = not dtype.is_floating_point and all(isinstance(value, int) for value in values)
    widest = torch.int64 if is_exact else torch.complex128 if dtype.is_complex else torch.float64
    return torch.tensor(values, dtype=widest, device="cpu").to(dtype)


def element(value: float, dtype: torch.dtype) -> Any:
    return tensor_of([value], dtype).item()


def listed(shape: list[int], values: list[float], dtype: torch.dtype) -> Tensor | Numbers:
    """The tensor whose elements the graph lists."""
    elements = tensor_of(values, dtype).reshape(shape)
    # A buffer can stay in float32 when the module is cast. One number stays a Python float.
    is_large = dtype.is_floating_point and len(values) > 1 and any(map(may_overflow, values))
    if len(shape) <= 1 and len(values) <= MAX_RANK and not (dtype.is_complex or is_large):
        return Numbers(tuple(elements.flatten().tolist()), dtype, ndim=len(shape))
    return constant(elements)


def _filled(shape: list[Size], value: Any, dtype: torch.dtype) -> Tensor | Numbers:
    """`value` is a constant, or an operand with one element."""
    if isinstance(value, Numbers):
        (number,) = value.items
        if not is_constant(number) and value.dtype != dtype:
            return create(torch.full, shape, number, dtype=dtype)
    elif is_constant(value):
        number = value
    else:
        return value.reshape(()).to(dtype).expand(shape).clone()

    if is_constant(number):
        number = element(number, dtype)
    if all(map(is_constant, shape)) and shape in ([], [1]):
        return Numbers((number,), dtype, ndim=len(shape))
    return create(torch.full, shape, fitted(number, dtype), dtype=dtype)


def _exact_value(value: float, str_value: str) -> float:
    """An old file's `value` is a float32, so it also has the number as text."""
    if str_value.removeprefix("-").isdecimal():
        return int(str_value)
    return float(str_value) if str_value else value


@translates("full")
def full(
    overwritten: Tensor | Numbers | None, *, shape: list[Size], value: Number, dtype: torch.dtype
) -> Tensor | Numbers:
    """Only the in-place form has an operand."""
    return _filled(shape, value, dtype)


@translates("full_with_tensor")
def full_with_tensor(
    value: Tensor | Numbers, shape: list[Size], *, dtype: torch.dtype
) -> Tensor | Numbers:
    return _filled(shape, value, dtype)


@translates(Old("fill_constant", shape=["ShapeTensor", "ShapeTensorList", "shape"]))
def fill_constant(
    value_tensor: Tensor | Numbers | None,
    shape: list[Size],
    *,
    value: Number = 0.0,
    str_value: str = "",
    dtype: torch.dtype = torch.float32,
) -> Tensor | Numbers:
    filling = _exact_value(value, str_value) if value_tensor is None else value_tensor
    return _filled(shape, filling, dtype)


@translates("full_batch_size_like", Old("fill_constant_batch_size_like"))
def full_batch_size_like(
    input: Tensor,
    *,
    shape: list[int],
    dtype: torch.dtype = torch.float32,
    value: Number = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor | Numbers:
    shape[output_dim_idx] = input.size(input_dim_idx)
    return _filled(shape, _exact_value(value, str_value), dtype)


def _filled_like(x: Any, value: Any, dtype: torch.dtype | None) -> Tensor | Numbers:
    dtype = dtype or x.dtype
    if isinstance(x, Numbers):
        return _filled(list(x.shape), value, dtype)
    if isinstance(value, Numbers):
        (value,) = value.items
    elif not is_constant(value):
        return value.reshape(()).to(dtype).expand_as(x).clone()
    number = element(value, dtype) if is_constant(value) else value
    if dtype == x.dtype:
        return torch.full_like(x, fitted(number, x))
    return torch.full_like(x, fitted(number, dtype), dtype=dtype)


@translates("full_like", "fill")
def full_like(
    x: Tensor | Numbers, value: Tensor | Numbers, *, dtype: torch.dtype | None
) -> Tensor | Numbers:
    return _filled_like(x, value, dtype)


# What `empty` holds is unspecified. Zeros make a model's results repeatable.
@translates("empty_like", Old("fill_any_like"), Old("fill_zeros_like"), Old("fill_any"))
def fill_any_like(
    x: Tensor | Numbers, *, value: Number = 0, dtype: torch.dtype | None
) -> Tensor | Numbers:
    return _filled_like(x, value, dtype)


@translates("empty", Old("empty", shape=["ShapeTensor", "ShapeTensorList", "shape"]))
def empty(shape: list[Size], *, dtype: torch.dtype = torch.float32) -> Tensor | Numbers:
    return _filled(shape, 0, dtype)


@translates("full_int_array")
def full_int_array(*, value: list[int], dtype: torch.dtype = torch.int64) -> Numbers:
    return Numbers(tuple(value), dtype)


@translates("assign_value", Old("assign_value"))
def assign_value(
    overwritten: Tensor | Numbers | None,
    *,
    shape: list[int],
    dtype: torch.dtype,
    values: list[Number] | None,
    bool_values: list[Number] | None,
    int32_values: list[Number] | None,
    int64_values: list[Number] | None,
    fp32_values: list[Number] | None,
    fp64_values: list[Number] | None,
) -> Tensor | Numbers:
    """Before Paddle 3 there was a list for each dtype, and all but one are empty."""
    values = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    return listed(shape, values or [], dtype)
