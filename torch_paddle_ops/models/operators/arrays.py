"""Operators on an array, which is a list of tensors that a loop fills. It becomes a Python list."""

from typing import Any

import torch
from torch import Tensor

from ..runtime import arrays, control_flow
from ..translate import Array, Doubt, Numbers, Old, Size, call, in_doubt, translates

_STARTS = ["StartsTensor", "StartsTensorList", "starts"]
_ENDS = ["EndsTensor", "EndsTensorList", "ends"]


def _item(tensor: Tensor) -> Tensor:
    """An array has one declaration for all its items, whatever is written to it."""
    return in_doubt(tensor, Doubt.RANK)


@translates("create_array", ignores=["dtype"])
def create_array() -> Array:
    return call(list)


@translates("array_length", Old("lod_array_length"))
def array_length(x: Array) -> Numbers:
    return Numbers((call(len, x),), torch.int64)


@translates("array_write_", Old("write_to_array"))
def array_write(array: Array, x: Tensor, i: Size) -> Array:
    return call(control_flow.write, array, i, x)


@translates("array_read", "slice_array_dense", Old("read_from_array", array="X"))
def array_read(array: Array, i: Size) -> Tensor:
    return _item(array[i])


@translates(
    "slice_array",
    Old("slice of an array", starts=_STARTS, ends=_ENDS),
    ignores=["axes", "infer_flags"],
)
def slice_array(input: Array, starts: Size, ends: Size, *, decrease_axis: list[int] | None) -> Any:
    return _item(input[starts]) if decrease_axis else input[starts:ends]


@translates("assign_array", Old("assign of an array"))
def assign_array(x: Array) -> Array:
    return call(list, x)


@translates("array_to_tensor", Old("tensor_array_to_tensor"))
def array_to_tensor(x: Array, *, axis: int = 0, use_stack: bool = False) -> Tensor:
    return call(torch.stack if use_stack else torch.cat, x, axis)


@translates("array_pop")
def array_pop(input: Array, *, index: int = -1) -> tuple[Array, Tensor]:
    item = input[index]
    return call(arrays.remove, input, index), _item(item)
