"""Operators that read a slice."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from ..runtime import ranges, slicing
from ..runtime.slicing import Cut
from ..translate import (
    Numbers,
    Old,
    Size,
    UnsupportedError,
    as_tensor,
    call,
    is_constant,
    translates,
)
from ._elementwise import INDEX_DTYPES
from .creation import MAX_RANK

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


def cuts_of(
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


def _is_whole(entry: slice) -> bool:
    return entry.start is None and entry.stop is None and entry.step is None


def _counted(x: Any, index: Size) -> Numbers | None:
    """An element of a range or of a shape. Paddle 2 counts a `for` loop by reading a range."""
    if is_constant(index) or not any(x.dtype is dtype for dtype in INDEX_DTYPES):
        return None
    if isinstance(x, Numbers):
        return Numbers((call(operator.getitem, list(x.items), index),), x.dtype, ndim=0)
    if x.node.target is not torch.arange or len(x.node.args) != 3:
        return None
    start, _, step = fx.map_arg(x.node.args, x.tracer.proxy)
    return Numbers((call(ranges.element, start, step, x.size(0), index),), x.dtype, ndim=0)


def _sliced(x: Tensor | Numbers, cuts: list[Cut]) -> Tensor | Numbers:
    if not cuts:
        return x
    if isinstance(x, Numbers) and x.ndim == len(cuts) == 1:
        (cut,) = cuts
        if x.shape_of is not None and isinstance(cut, int):
            return Numbers((x.shape_of.size(cut),), x.dtype, ndim=0)
        if not isinstance(cut, tuple) and is_constant(cut):
            return Numbers((x.items[cut],), x.dtype, ndim=0)
        if isinstance(cut, tuple) and all(map(is_constant, cut)):
            return Numbers(x.items[slice(*cut)], x.dtype)
    if len(cuts) == 1 and not isinstance(cuts[0], tuple) and (counted := _counted(x, cuts[0])):
        return counted
    steps = [cut[2] for cut in cuts if isinstance(cut, tuple)]
    if not all(map(_is_forward, steps)):
        return call(slicing.sliced, as_tensor(x), cuts)
    x, index = as_tensor(x), list(map(_python_index, cuts))
    # Between brackets, torch.compile refuses a position that depends on the data.
    for axis in reversed(range(len(index))):
        if not is_constant(index[axis]):
            x = x.select(axis, index.pop(axis))
    while index and isinstance(index[-1], slice) and _is_whole(index[-1]):
        index.pop()
    return x[index[0] if len(index) == 1 else tuple(index)] if index else x


def note_old_ends(arguments: dict[str, Any], version: int) -> None:
    arguments["minus_one_is_open"] = version < 3_000_000


def opened_end(end: Size, step: Size) -> Size:
    """Before Paddle 3, a backward slice that ended at -1 ran through the first element."""
    return end if _is_forward(step) else end - ((end == -1) & (step < 0)) * _OPEN


def _old_strided_end(end: Size, step: Size, size: Size) -> Size:
    """In strided_slice, no other end reached that element, however low it was."""
    if not (_is_forward(step) or (is_constant(end) and end >= -1)):
        end = call(torch.sym_max, end, -size)
    return opened_end(end, step)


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
    return _sliced(input, cuts_of(input, axes, starts, ends, [1] * len(axes), decrease_axis))


@translates(
    "strided_slice",
    Old(
        "strided_slice",
        starts=_STARTS,
        ends=_ENDS,
        strides=["StridesTensor", "StridesTensorList", "strides"],
        adjust=note_old_ends,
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
    return _sliced(input, cuts_of(input, axes, starts, ends, strides, decrease_axis))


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
