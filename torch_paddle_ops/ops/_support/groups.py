"""Lists that hold groups of unequal sizes one after another, such as the boxes of each class."""

from typing import Any

import torch
from torch import Tensor

from ..._core.torch_private import assume, is_exporting


def length_of(values: Tensor) -> Tensor:
    return torch.ones_like(values, dtype=torch.int64).sum()


def positions(values: Tensor) -> Tensor:
    # With arange, a length that is a sum would make a program that torch.export.save refuses.
    return torch.ones_like(values, dtype=torch.int64).cumsum(0) - 1


def true_positions(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def stable_order(keys: Tensor) -> Tensor:
    """The indices that sort `keys`, with equal ones left in their order."""
    if not is_exporting():
        return keys.sort(stable=True).indices
    # A stable sort does not export to ONNX, so the position becomes a part of each key.
    position = positions(keys)
    if keys.is_floating_point():
        values, order = keys.sort()
        rises = values != values.index_select(0, (position - 1).clamp(min=0))
        keys = position.scatter(0, order, rises.long().cumsum(0))
    return (keys * length_of(keys) + position).sort().indices


def group_sizes(groups: Tensor, group_count: int) -> Tensor:
    return groups.new_zeros(group_count).scatter_add(0, groups, torch.ones_like(groups))


def ranks_in_groups(groups: Tensor) -> Tensor:
    """How many entries of its group come before each entry. `groups` are sorted, from 0 or more."""
    position = positions(groups)
    previous = torch.cat([groups.new_full((1,), -1), groups]).index_select(0, position)
    is_first = groups != previous
    return position - true_positions(is_first).index_select(0, is_first.long().cumsum(0) - 1)


def as_size(count: Tensor, least: int) -> int:
    """The value of a one-element tensor, which an exported program may then use in a shape."""
    size: Any = count.item()
    assume(size >= least)
    return size


def longest_group(ranks: Tensor) -> int:
    """Its length, or 1 for an empty list."""
    return as_size(torch.cat([ranks, ranks.new_zeros(1)]).amax(0) + 1, least=1)


def groups_of_sizes(sizes: Tensor, total: int) -> Tensor:
    """Each entry's group. It is repeat_interleave, whose ONNX form takes quadratic memory."""
    groups_ending_here = group_sizes(sizes.cumsum(0), total + 1)
    return groups_ending_here.cumsum(0)[:-1]
