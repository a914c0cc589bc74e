"""Operators that read or change a tensor's shape, and none of its elements."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from ..runtime import numbers, shapes
from ..translate import (
    Doubt,
    Numbers,
    Old,
    Size,
    call,
    confirmed,
    create,
    declared_shape,
    folds,
    has_fixed_size,
    in_doubt,
    is_constant,
    is_in_doubt,
    translates,
)


def _shape_of(x: Tensor | Numbers, dtype: torch.dtype) -> Tensor | Numbers:
    if is_in_doubt(x, Doubt.RANK) and x.declared.shape is not None:  # type: ignore[union-attr]
        return Numbers(confirmed(x, Doubt.RANK).shape, dtype, shape_of=x)
    if not isinstance(x, Numbers) and declared_shape(x) is None:
        return create(numbers.vector, x.size(), dtype=dtype)
    return Numbers(tuple(x.shape), dtype)


@translates("shape64")
def shape64(input: Tensor | Numbers) -> Tensor | Numbers:
    return _shape_of(input, torch.int64)


@translates("shape", Old("shape"))
def shape(input: Tensor | Numbers) -> Tensor | Numbers:
    return _shape_of(input, torch.int32)


def _count(x: Tensor | Numbers) -> int:
    return len(x.items) if isinstance(x, Numbers) else x.numel()


@translates("numel", Old("size", x="Input"), may_give_scalar=True)
def numel(x: Tensor | Numbers) -> Numbers:
    return Numbers((_count(x),), torch.int64, ndim=0)


@translates("is_empty", Old("is_empty"), may_give_scalar=True)
def is_empty(x: Tensor | Numbers) -> Numbers:
    return Numbers((_count(x) == 0,), torch.bool, ndim=0)


_SHAPE_SOURCES = ["ShapeTensor", "Shape", "shape"]


def _note_old_zeros(arguments: dict[str, Any], version: int) -> None:
    arguments["zero_always_copies"] = version < 3_000_000


@translates(
    "reshape",
    Old("reshape2", shape=_SHAPE_SOURCES, adjust=_note_old_zeros, ignores=["inplace"]),
    Old("reshape", shape=_SHAPE_SOURCES, adjust=_note_old_zeros, ignores=["inplace"]),
)
def reshape(x: Tensor, shape: list[Size], *, zero_always_copies: bool = False) -> Tensor:
    """A 0 copies the input's size, unless the input is empty and the file is from Paddle 3."""
    may_be_empty = 0 in (declared_shape(x) or ()) or is_in_doubt(x, Doubt.COUNT)
    if may_be_empty or any(map(is_read_from_data, shape)):
        return call(shapes.reshape, x, shape, zero_always_copies)
    for axis, size in enumerate(shape):
        if is_constant(size) and size == 0:
            shape[axis] = x.size(axis) if is_in_doubt(x, Doubt.RANK) or axis < x.ndim else 0
    return x.reshape(shape)


def is_read_from_data(size: Any) -> bool:
    return not is_constant(size) and size.node.target in ("item", operator.getitem)


@folds("reshape")
def _reshape_numbers(x: Numbers, shape: list[int]) -> Numbers | None:
    if shape in ([-1], [len(x.items)]) or (shape == [] and len(x.items) == 1):
        return Numbers(x.items, x.dtype, ndim=len(shape))
    return None


@translates("flatten", Old("flatten_contiguous_range"))
def flatten(x: Tensor, *, start_axis: int = 1, stop_axis: int = 1) -> Tensor:
    return x.flatten(start_axis, stop_axis)


@folds("flatten")
def _flatten_numbers(x: Numbers) -> Numbers:
    return Numbers(x.items, x.dtype)


@translates(Old("flatten2"), Old("flatten"))
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    if axis == 1 and x.ndim > 1:
        return x.flatten(1)
    sizes = x.shape
    return x.reshape(math.prod(sizes[:axis]), math.prod(sizes[axis:]))


@translates(
    "squeeze", Old("squeeze2", axis="axes"), Old("squeeze", axis="axes"), may_give_scalar=True
)
def squeeze(x: Tensor, axis: list[Size] | None) -> Tensor:
    """Like torch, Paddle keeps a listed axis whose size is not 1."""
    if not _squeezes_fixed_sizes(x, axis):
        return in_doubt(call(shapes.squeeze, x, axis or None), Doubt.RANK)
    if not axis:
        return x.squeeze()
    if len(axis) == 1:
        return x.squeeze(axis[0])
    # torch refuses an axis that is listed twice.
    return x.squeeze(sorted({each + x.ndim if each < 0 else each for each in axis}))


def _squeezes_fixed_sizes(x: Tensor, axis: list[Size] | None) -> bool:
    shape = declared_shape(x)
    if shape is None:
        return False
    axes = axis or range(len(shape))
    return not shape or all(is_constant(each) and has_fixed_size(x, each) for each in axes)


@folds("squeeze")
def _squeeze_numbers(x: Numbers) -> Numbers:
    return Numbers(x.items, x.dtype, ndim=0 if len(x.items) == 1 else 1)


_AXES_SOURCES = ["AxesTensorList", "AxesTensor", "axes"]


@translates(
    "unsqueeze", Old("unsqueeze2", axis=_AXES_SOURCES), Old("unsqueeze", axis=_AXES_SOURCES)
)
def unsqueeze(x: Tensor, axis: list[Size]) -> Tensor:
    for each in axis:
        x = x.unsqueeze(each)
    return x


@folds("unsqueeze")
def _unsqueeze_numbers(x: Numbers, axis: list[int]) -> Numbers | None:
    return Numbers(x.items, x.dtype) if x.ndim == 0 and axis in ([0], [-1]) else None


@translates(
    "transpose",
    Old("transpose2", perm="axis", ignores=["data_format"]),
    Old("transpose", perm="axis", ignores=["data_format"]),
)
def transpose(x: Tensor, *, perm: list[int]) -> Tensor:
    return x.permute(perm)
