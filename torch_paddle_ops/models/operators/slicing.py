"""Operators that read or write a slice."""

from typing import Any

import torch
from torch import Tensor

from ..runtime import slicing
from ..runtime.slicing import Cut
from ..translate import (
    Number,
    Numbers,
    Old,
    Size,
    UnsupportedError,
    as_tensor,
    call,
    is_constant,
    translates,
)
from .creation import MAX_RANK, listed

_OPEN = 2**31 - 1  # what Paddle writes, with either sign, for a bound that is left out
_WHOLE: Cut = (None, None, 1)


def _is_forward(step: Size) -> bool:
    return is_constant(step) and step > 0


def _cut(start: Size, end: Size, step: Size) -> Cut:
    if not is_constant(step):
        return start, end, step
    if step == 0:
        raise UnsupportedError("a step of 0")
    if step > 0:
        from_first = is_constant(start) and start == 0
        to_last = is_constant(end) and end >= _OPEN
    else:
        from_first = is_constant(start) and (start == -1 or start >= _OPEN)
        to_last = is_constant(end) and end <= -_OPEN
    return None if from_first else start, None if to_last else end, step


def _cuts(
    x: Tensor | Numbers,
    axes: list[int],
    starts: list[Size],
    ends: list[Size],
    steps: list[Size],
    dropped_axes: list[int] | None,
) -> list[Cut]:
    """What to take along each axis, up to the last that is named."""

    def from_front(axis: int) -> int:
        if not -MAX_RANK <= axis < MAX_RANK or (axis < 0 and axis < -x.ndim):
            raise UnsupportedError(f"the axis {axis}")
        return axis + x.ndim if axis < 0 else axis

    dropped = set(map(from_front, dropped_axes or []))
    by_axis = {
        axis: start if axis in dropped else _cut(start, end, step)
        for axis, start, end, step in zip(map(from_front, axes), starts, ends, steps, strict=True)
    }
    by_axis = dict.fromkeys(dropped, 0) | by_axis
    return [by_axis.get(axis, _WHOLE) for axis in range(max(by_axis, default=-1) + 1)]


def _python_index(cut: Cut) -> Any:
    if not isinstance(cut, tuple):
        return cut
    start, end, step = cut
    return slice(start, end, None if step == 1 else step)


def _sliced(x: Tensor | Numbers, cuts: list[Cut]) -> Tensor | Numbers:
    if not cuts:
        return x
    if isinstance(x, Numbers) and x.ndim == len(cuts) == 1:
        (cut,) = cuts
        if not isinstance(cut, tuple) and is_constant(cut):
            return Numbers((x.items[cut],), x.dtype, ndim=0)
        if isinstance(cut, tuple) and all(map(is_constant, cut)):
            return Numbers(x.items[slice(*cut)], x.dtype)
    steps = [cut[2] for cut in cuts if isinstance(cut, tuple)]
    if not all(map(_is_forward, steps)):
        return call(slicing.sliced, as_tensor(x), cuts)
    index = tuple(map(_python_index, cuts))
    return as_tensor(x)[index[0] if len(index) == 1 else index]


def _note_old_ends(arguments: dict[str, Any], version: int) -> None:
    arguments["minus_one_is_open"] = version < 3_000_000


def _opened(end: Size, step: Size) -> Size:
    """Before Paddle 3, a backward slice that ended at -1 ran through the first element."""
    return end if _is_forward(step) else end - ((end == -1) & (step < 0)) * _OPEN


def _old_strided_end(end: Size, step: Size, size: Size) -> Size:
    """In strided_slice, no other end reached that element, however low it was."""
    if not (_is_forward(step) or (is_constant(end) and end >= -1)):
        end = call(torch.sym_max, end, -size)
    return _opened(end, step)


_STARTS = ["StartsTensor", "StartsTensorList", "starts"]
_ENDS = ["EndsTensor", "EndsTensorList", "ends"]


@translates(
    "slice", Old("slice", starts=_STARTS, ends=_ENDS), ignores=["infer_flags"], may_give_scalar=True
)
def slice_(
    input: Tensor | Numbers,
    starts: list[Size],
    ends: list[Size],
    *,
    axes: list[int],
    decrease_axis: list[int] | None,
) -> Tensor | Numbers:
    return _sliced(input, _cuts(input, axes, starts, ends, [1] * len(axes), decrease_axis))


@translates(
    "strided_slice",
    Old(
        "strided_slice",
        starts=_STARTS,
        ends=_ENDS,
        strides=["StridesTensor", "StridesTensorList", "strides"],
        adjust=_note_old_ends,
    ),
    ignores=["infer_flags"],
    may_give_scalar=True,
)
def strided_slice(
    input: Tensor | Numbers,
    starts: list[Size],
    ends: list[Size],
    strides: list[Size],
    *,
    axes: list[int],
    decrease_axis: list[int] | None,
    minus_one_is_open: bool = False,
) -> Tensor | Numbers:
    if minus_one_is_open:
        sizes = [input.shape[axis] for axis in axes]
        ends = list(map(_old_strided_end, ends, strides, sizes))
    return _sliced(input, _cuts(input, axes, starts, ends, strides, decrease_axis))


@translates("set_value_with_tensor")
def set_value_with_tensor(
    x: Tensor | Numbers,
    value: Tensor | Numbers,
    starts: list[Size],
    ends: list[Size],
    steps: list[Size],
    *,
    axes: list[int],
    decrease_axes: list[int] | None,
    none_axes: list[int] | None,
) -> Tensor | Numbers:
    cuts = _cuts(x, axes, starts, ends, steps, decrease_axes)
    if isinstance(x, Numbers) and isinstance(value, Numbers):
        if changed := _with_numbers_set(x, cuts, value):
            return changed
    is_number = isinstance(value, Numbers) and len(value.items) == 1
    source: Any = value.items[0] if is_number else as_tensor(value)  # type: ignore[union-attr]
    if none_axes:
        return call(slicing.with_slice_set, as_tensor(x), cuts, source, none_axes)
    return call(slicing.with_slice_set, as_tensor(x), cuts, source)


def _with_numbers_set(x: Numbers, cuts: list[Cut], value: Numbers) -> Numbers | None:
    """For the likes of `shape[1] = -1`."""
    if x.ndim != 1 or len(cuts) != 1 or x.dtype != value.dtype:
        return None
    (cut,) = cuts
    if not all(map(is_constant, cut if isinstance(cut, tuple) else [cut])):
        return None
    everywhere = range(len(x.items))
    positions = everywhere[slice(*cut)] if isinstance(cut, tuple) else [everywhere[cut]]
    new_items = value.items * len(positions) if len(value.items) == 1 else value.items
    changes = dict(zip(positions, new_items, strict=True))
    return Numbers(tuple(changes.get(p, item) for p, item in enumerate(x.items)), x.dtype)


@translates(
    "set_value",
    Old(
        "set_value",
        x="Input",
        starts=["StartsTensorList", "starts"],
        ends=["EndsTensorList", "ends"],
        steps=["StepsTensorList", "steps"],
        ignores=["dtype"],
        adjust=_note_old_ends,
    ),
)
def set_value(
    x: Tensor | Numbers,
    starts: list[Size],
    ends: list[Size],
    steps: list[Size] | None,
    value_tensor: Tensor | Numbers | None,
    *,
    axes: list[int],
    decrease_axes: list[int] | None,
    none_axes: list[int] | None,
    shape: list[int] | None,
    values: list[Number] | None,
    bool_values: list[Number] | None,
    int32_values: list[Number] | None,
    int64_values: list[Number] | None,
    fp16_values: list[Number] | None,
    fp32_values: list[Number] | None,
    fp64_values: list[Number] | None,
    minus_one_is_open: bool = False,
) -> Tensor | Numbers:
    """Before Paddle 2.5 there was a list for each dtype, and all but one are empty."""
    if value_tensor is None:
        integers = bool_values or int32_values or int64_values
        floats = fp16_values or fp32_values or fp64_values
        value_tensor = listed(shape or [], values or integers or floats or [], x.dtype)
    steps = steps or [1] * len(axes)
    ends = list(map(_opened, ends, steps)) if minus_one_is_open else ends
    return set_value_with_tensor(
        x,
        value_tensor,
        starts,
        ends,
        steps,
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
    )


@translates(
    "crop",
    Old(
        "crop_tensor",
        shape=["ShapeTensor", "Shape", "shape"],
        offsets=["OffsetsTensor", "Offsets", "offsets"],
    ),
    Old("crop", like="Y", offsets=["Offsets", "offsets"]),
)
def crop(
    x: Tensor, shape: list[Size] | None, offsets: list[Size] | None, like: Tensor | None
) -> Tensor:
    sizes = list(like.shape) if like is not None else shape or []
    offsets = offsets or [0] * len(sizes)
    for axis, (offset, size) in enumerate(zip(offsets, sizes, strict=True)):
        rest = x.size(axis) - offset  # which a size of -1 stands for
        if is_constant(size):
            x = x.narrow(axis, offset, rest if size == -1 else size)
        else:
            x = x.narrow(axis, offset, call(torch.sym_ite, size == -1, rest, size))
    return x
