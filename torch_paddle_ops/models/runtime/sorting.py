"""What torch's searches leave out."""

import torch
from torch import Tensor


def first_appearances(groups: Tensor, count: int) -> Tensor:
    """For each number below `count`, its first position in the vector `groups`."""
    positions = torch.arange(groups.shape[0], device=groups.device)
    return groups.new_zeros(count).scatter_reduce(0, groups, positions, "amin", include_self=False)
