"""Indexing in the ways that torch has no one function for."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._open_sizes import refuse_if_open


def from_front(index: Tensor, size: int) -> Tensor:
    """For torch's functions that refuse an index that counts from the end."""
    index = index.long()
    return torch.where(index < 0, index + size, index)


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The last axis of `index` holds a position along each of the first axes of `x`."""
    index = index.long()  # the only indices that ONNX takes
    if index.size(-1) == 0:
        return x.expand(*index.shape[:-1], *x.shape)
    if index.ndim == 1:  # torch would read each 0-d index back from the device
        return x[index.unsqueeze(0).unbind(-1)].squeeze(0)
    return x[index.unbind(-1)]


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Adds `updates` to the elements that gather_nd would read."""
    if index.size(-1) == 0:
        return x + updates.sum_to_size(x.shape).to(x.dtype)
    return x.index_put(index.long().unbind(-1), updates, accumulate=True)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follows each beam back from the last step. The axes are time, batch and beam."""
    refuse_if_open("the number of steps in gather_tree", ids.size(0))
    if ids.size(0) == 0:
        return ids
    steps, beams = [ids[-1]], parents[-1].long()
    for time in range(ids.size(0) - 2, -1, -1):
        steps.append(ids[time].gather(1, beams))
        beams = parents[time].gather(1, beams).long()
    return torch.stack(steps[::-1])


def put(x: Tensor, indices: Sequence[Tensor], values: Tensor) -> Tensor:
    """As index_put, but where an index repeats, its last value wins on every device."""
    if all(index.dtype == torch.bool for index in indices):  # a mask repeats nothing
        return x.index_put(tuple(indices), values)
    indexed = x.shape[: sum(each.ndim if each.dtype == torch.bool else 1 for each in indices)]
    targets = torch.arange(math.prod(indexed), device=x.device).reshape(indexed)[tuple(indices)]
    rows = values.expand(*targets.shape, *x.shape[len(indexed) :])
    rows = rows.reshape(targets.numel(), *x.shape[len(indexed) :])
    winners = _last_with_same_target(targets.flatten(), 0, (math.prod(indexed),))
    chosen = _with_gradient_of(rows, rows[winners])
    return x.flatten(0, len(indexed) - 1).index_put((targets.flatten(),), chosen).reshape(x.shape)


def put_along(x: Tensor, axis: int, index: Tensor, values: Tensor) -> Tensor:
    """As scatter, likewise."""
    values = values[tuple(slice(size) for size in index.shape)]
    winners = _last_with_same_target(index, axis, x.shape)
    return x.scatter(axis, index, _with_gradient_of(values, values.gather(axis, winners)))


def _last_with_same_target(targets: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    """For each update, the position along the axis of the last one that goes to the same place."""
    positions = torch.arange(targets.size(axis), device=targets.device)
    positions = positions.expand_as(targets.movedim(axis, -1)).movedim(-1, axis)
    return (
        targets.new_zeros(shape)
        .scatter_reduce(axis, targets, positions, "amax")
        .gather(axis, targets)
    )


def _with_gradient_of(updates: Tensor, chosen: Tensor) -> Tensor:
    """Paddle gives each update the gradient of its place, even one that is overwritten."""
    if not updates.requires_grad:
        return chosen
    return chosen.detach() + (updates - updates.detach()).nan_to_num()
