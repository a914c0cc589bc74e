"""Indexing in the ways that torch has no one function for."""

import torch
from torch import Tensor


def from_front(index: Tensor, size: int) -> Tensor:
    """For torch's functions that refuse an index that counts from the end."""
    index = index.long()
    return torch.where(index < 0, index + size, index)


def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The last axis of `index` holds a position along each of the first axes of `x`."""
    if index.size(-1) == 0:
        return x.expand(*index.shape[:-1], *x.shape)
    if index.ndim == 1:  # torch would read each 0-d index back from the device
        return x[index.unsqueeze(0).unbind(-1)].squeeze(0)
    return x[index.unbind(-1)]


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """Adds `updates` to the elements that gather_nd would read."""
    if index.size(-1) == 0:
        return x + updates.sum_to_size(x.shape).to(x.dtype)
    return x.index_put(index.unbind(-1), updates, accumulate=True)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follows each beam back from the last step. The axes are time, batch and beam."""
    if ids.size(0) == 0:
        return ids
    steps, beams = [ids[-1]], parents[-1].long()
    for time in range(ids.size(0) - 2, -1, -1):
        steps.append(ids[time].gather(1, beams))
        beams = parents[time].gather(1, beams).long()
    return torch.stack(steps[::-1])
