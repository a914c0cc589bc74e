"""Operators that read or write the elements that an index or a mask picks.

Since Paddle 3, an index may count from the end.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from ..runtime import exportable, indexing
from ..translate import (
    Numbers,
    Old,
    Size,
    UnsupportedError,
    as_tensor,
    call,
    create,
    declare,
    declared_shape,
    fitted,
    folds,
    is_constant,
    translates,
)
from ._elementwise import in_dtype_of
from .creation import MAX_RANK


def _from_front(index: Tensor, x: Tensor, axis: Size) -> Tensor:
    return call(indexing.from_front, index, x.size(axis))


def _as_int64(index: Tensor) -> Tensor:
    """ONNX takes no other indices."""
    if index.dtype is torch.int64:
        return index
    return declare(index.long(), torch.int64, (None,) * index.ndim)


def _select(x: Tensor, axis: Size, index: Tensor) -> Tensor:
    """As index_select, which refuses a negative index."""
    if not is_constant(axis):
        return x.index_select(axis, _from_front(index, x, axis))
    if abs(axis) > MAX_RANK:
        raise UnsupportedError(f"axis={axis}")
    if axis == 0:
        return x[index]
    whole = slice(None)
    key: Any = (*[whole] * axis, index) if axis > 0 else (..., index, *[whole] * (-1 - axis))
    return x[key]


@translates(
    "gather", Old("gather", axis=["Axis", "axis"], ignores=["overwrite"]), may_give_scalar=True
)
def gather(x: Tensor, index: Tensor | Numbers, axis: Size = 0) -> Tensor:
    if isinstance(index, Numbers) and index.ndim == 0:
        return x.select(axis, index.items[0])
    index = _as_int64(as_tensor(index))
    if index.ndim == 0:
        return _select(x, axis, index.reshape(1)).squeeze(axis)
    return _select(x, axis, index if index.ndim == 1 else index.squeeze(1))


@translates("index_select", Old("index_select", axis="dim"))
def index_select(x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    index = _as_int64(index)
    return _select(x, axis, index if index.ndim == 1 else index.flatten())


@folds("gather")
def _gather_numbers(x: Numbers, index: Numbers) -> Numbers | None:
    if x.ndim == 0 or not all(map(is_constant, index.items)):
        return None
    return Numbers(tuple(x.items[position] for position in index.items), x.dtype, index.ndim)


@folds("index_select")
def _select_numbers(x: Numbers, index: Numbers) -> Numbers | None:
    return _gather_numbers(x, Numbers(index.items, index.dtype))


@translates("gather_nd", Old("gather_nd"), may_give_scalar=True)
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    return call(indexing.gather_nd, x, index)


@translates("index_sample", Old("index_sample"))
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return x.gather(1, index.long())


@translates("take_along_axis", Old("take_along_axis", outputs=["Result"], x="Input", axis="Axis"))
def take_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return x.gather(axis, _from_front(index, x, axis))


_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}


@translates(
    "put_along_axis",
    Old(
        "put_along_axis",
        outputs=["Result"],
        x="Input",
        axis="Axis",
        reduce="Reduce",
        include_self="Include_self",
    ),
)
def put_along_axis(
    x: Tensor,
    index: Tensor,
    value: Tensor,
    *,
    axis: int,
    reduce: Literal["assign", "add", "mul", "multiply", "mean", "amin", "amax"] = "assign",
    include_self: bool = True,
) -> Tensor:
    index, value = _from_front(index, x, axis), in_dtype_of(x, value)
    if reduce == "assign":
        return call(indexing.put_along, x, axis, index, value)
    if reduce == "mean":
        return call(exportable.scatter_mean, x, axis, index, value, include_self)
    reduction = _REDUCTIONS.get(reduce, reduce)
    return x.scatter_reduce(axis, index, value, reduction, include_self=include_self)


@translates("scatter", Old("scatter", index="Ids"))
def scatter(x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """Without `overwrite`, a row becomes the sum of its updates, and loses its old value."""
    index = _as_int64(index)
    if index.ndim:  # rows of `updates` beyond the last index are left unused
        updates = updates[: index.size(0)]
    if index.ndim == 2:
        index = index.squeeze(1)
    updates = in_dtype_of(x, updates)
    if overwrite:
        return call(indexing.put, x, [index], updates)
    cleared = x.index_put((index,), x.new_zeros(()))
    return cleared.index_put((index,), updates, accumulate=True)


@translates("scatter_nd_add", Old("scatter_nd_add"))
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return call(indexing.scatter_nd_add, x, index, in_dtype_of(x, updates))


@translates("index_add", Old("index_add"))
def index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: int = 0) -> Tensor:
    return x.index_add(axis, _from_front(index, x, axis), in_dtype_of(x, add_value))


@translates("index_put", Old("index_put", outputs=["out"]))
def index_put(
    x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool = False
) -> Tensor:
    if accumulate:
        return x.index_put(tuple(indices), in_dtype_of(x, value), accumulate=True)
    return call(indexing.put, x, indices, in_dtype_of(x, value))


@translates("masked_select", Old("masked_select", outputs=["Y"]))
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if declared_shape(x) is None or declared_shape(x) != declared_shape(
        mask
    ):  # torch.compile miscounts a broadcast
        broadcast = call(torch.broadcast_tensors, x, mask)
        x, mask = broadcast[0], broadcast[1]
    return x.masked_select(mask)


@translates("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Tensor | Numbers) -> Tensor:
    if isinstance(value, Numbers) and len(value.items) == 1:
        return x.masked_fill(mask, fitted(value.items[0], x))
    return torch.where(mask, as_tensor(value), x)


@translates("nonzero", Old("where_index"))
def nonzero(condition: Tensor) -> Tensor:
    return condition.nonzero()


@translates("multiplex", Old("multiplex", inputs="X", index="Ids"))
def multiplex(inputs: list[Tensor], index: Tensor) -> Tensor:
    """Takes each row from the input that `index` names for it."""
    rows = create(torch.arange, index.size(0))
    return torch.stack(inputs)[index.flatten(), rows]


@translates("gather_tree", Old("gather_tree"))
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    return call(indexing.gather_tree, ids, parents)


@translates("shard_index", Old("shard_index"))
def shard_index(
    x: Tensor, *, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    shard_size = (index_num + nshards - 1) // nshards
    return torch.where(x // shard_size == shard_id, x % shard_size, ignore_value)
