"""Operators that write a slice."""

from torch import Tensor

from ..runtime import slicing
from ..runtime.slicing import Cut
from ..translate import Number, Numbers, Old, Size, as_tensor, call, fitted, is_constant, translates
from .creation import listed
from .slicing import cuts_of, note_old_ends, opened_end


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
    cuts = cuts_of(x, axes, starts, ends, steps, decrease_axes)
    if changed := _with_numbers_set(x, cuts, value):
        return changed
    x = as_tensor(x)
    if isinstance(value, Numbers) and len(value.items) == 1:
        source = fitted(value.items[0], x)
    else:
        source = as_tensor(value)
    if none_axes:
        return call(slicing.with_slice_set, x, cuts, source, none_axes)
    return call(slicing.with_slice_set, x, cuts, source)


def _with_numbers_set(
    x: Tensor | Numbers, cuts: list[Cut], value: Tensor | Numbers
) -> Numbers | None:
    """For the likes of `shape[1] = -1`."""
    if not (isinstance(x, Numbers) and isinstance(value, Numbers)):
        return None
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
        adjust=note_old_ends,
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
    ends = list(map(opened_end, ends, steps)) if minus_one_is_open else ends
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
