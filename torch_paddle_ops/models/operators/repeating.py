"""Operators that broadcast or repeat a tensor."""

import torch
from torch import Tensor

from ..translate import Old, Several, Size, call, translates
from ._elementwise import in_dtype_of


@translates("expand", Old("expand_v2", shape=["Shape", "expand_shapes_tensor", "shape"]))
def expand(x: Tensor, shape: list[Size]) -> Tensor:
    return x.expand(shape)


@translates("expand_as", Old("expand_as_v2", y=["Y", "target_tensor"]))
def expand_as(x: Tensor, y: Tensor | None, *, target_shape: list[int] | None) -> Tensor:
    return x.expand(target_shape or []) if y is None else x.expand_as(y)


@translates(
    "tile",
    Old("tile", repeat_times=["RepeatTimes", "repeat_times_tensor", "repeat_times"]),
    Old("expand", repeat_times=["ExpandTimes", "expand_times_tensor", "expand_times"]),
)
def tile(x: Tensor, repeat_times: list[Size]) -> Tensor:
    return x.tile(repeat_times)


@translates("broadcast_tensors", Old("broadcast_tensors"))
def broadcast_tensors(x: list[Tensor]) -> Several:
    return Several(call(torch.broadcast_tensors, *x))


@translates("meshgrid", Old("meshgrid"))
def meshgrid(x: list[Tensor]) -> Several:
    first, *others = x
    others = [in_dtype_of(first, each) for each in others]
    return Several(call(torch.meshgrid, first, *others, indexing="ij"))


@translates(
    "repeat_interleave",
    "repeat_interleave_with_tensor_index",
    Old("repeat_interleave", repeats="Repeats", axis="dim"),
    ignores=["output_size"],
)
def repeat_interleave(
    x: Tensor, repeats_tensor: Tensor | None, *, repeats: int = 0, axis: int = 0
) -> Tensor:
    return x.repeat_interleave(repeats if repeats_tensor is None else repeats_tensor, axis)
