"""Operators that join tensors, or split one."""

import itertools

import torch
from torch import Tensor

from ..runtime import shapes
from ..translate import (
    MAX_NUMBERS,
    Numbers,
    Old,
    Several,
    Size,
    call,
    folds,
    is_constant,
    translates,
)
from .shapes import is_read_from_data

_AXIS_SOURCES = ["AxisTensor", "axis"]


@translates("concat", Old("concat", axis=_AXIS_SOURCES))
def concat(x: list[Tensor], axis: Size = 0) -> Tensor:
    return x[0] if len(x) == 1 else torch.cat(x, axis)


@folds("concat")
def _concat_numbers(x: list[Numbers]) -> Numbers | None:
    if sum(len(each.items) for each in x) > MAX_NUMBERS:
        return None
    return Numbers(tuple(item for each in x for item in each.items), x[0].dtype)


@translates("stack", Old("stack", outputs=["Y"]))
def stack(x: list[Tensor], *, axis: int = 0) -> Tensor:
    return torch.stack(x, axis)


@folds("stack")
def _stack_numbers(x: list[Numbers]) -> Numbers | None:
    return None if any(each.ndim for each in x) else _concat_numbers(x)


def _is_the_rest(section: Size) -> bool:
    return is_constant(section) and section == -1


def _with_the_rest(sections: list[Size], total: Size) -> list[Size]:
    """One section may be -1, and gets what the others leave."""
    rest = total - sum(section for section in sections if not _is_the_rest(section))
    return [rest if _is_the_rest(section) else section for section in sections]


@translates("split", Old("split", sections=["SectionsTensorList", "sections"], axis=_AXIS_SOURCES))
def split(x: Tensor, sections: list[Size] | None, axis: Size = 0, *, num: int = 0) -> Several:
    if not sections:
        return split_with_num(x, axis, num=num)
    if any(map(is_read_from_data, sections)):
        return Several(x.split(call(shapes.with_the_rest, sections, x.size(axis)), axis))
    return Several(x.split(_with_the_rest(sections, x.size(axis)), axis))


@folds("split")
def _split_numbers(x: Numbers, sections: list[int] | None, num: int = 0) -> list[Numbers] | None:
    if not sections:
        return _split_numbers_evenly(x, num)
    sections = _with_the_rest(sections, len(x.items))
    if min(sections) < 0 or sum(sections) != len(x.items):
        return None
    bounds = itertools.accumulate(sections, initial=0)
    return [Numbers(x.items[start:end], x.dtype) for start, end in itertools.pairwise(bounds)]


@translates("split_with_num")
def split_with_num(x: Tensor, axis: Size, *, num: int) -> Several:
    return Several(x.chunk(num, axis))


@folds("split_with_num")
def _split_numbers_evenly(x: Numbers, num: int) -> list[Numbers] | None:
    if not 0 < num <= len(x.items):
        return None
    return _split_numbers(x, [len(x.items) // num] * num)


@translates(
    "unbind",
    "unstack",
    Old("unbind"),
    Old("unstack", outputs=["Y"]),
    ignores=["num"],
    may_give_scalar=True,
)
def unbind(x: Tensor, *, axis: int = 0) -> Several:
    return Several(x.unbind(axis))


@folds("unbind")
def _unbind_numbers(x: Numbers) -> list[Numbers]:
    return [Numbers((item,), x.dtype, ndim=0) for item in x.items]
