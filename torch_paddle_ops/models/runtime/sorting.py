"""What torch's searches leave out."""

import torch
from torch import Tensor

from ..._core.torch_private import is_exporting


def first_appearances(groups: Tensor, count: int) -> Tensor:
    """For each number below `count`, its first position in the vector `groups`."""
    positions = torch.arange(groups.shape[0], device=groups.device)
    return groups.new_zeros(count).scatter_reduce(0, groups, positions, "amin", include_self=False)


def lower_median(x: Tensor, skips_nan: bool) -> tuple[Tensor, Tensor]:
    """Along the last axis, with its position. ONNX has no form of torch's own."""
    if not is_exporting():
        return x.nanmedian(-1) if skips_nan else x.median(-1)
    is_nan = x != x
    # ONNX does not say where a NaN is sorted to.
    keys = x.masked_fill(is_nan, torch.inf) if x.is_floating_point() else x
    ordered, order = keys.sort(-1)
    count = (~is_nan).long().sum(-1, keepdim=True)
    middle = (count - 1).clamp(min=0) // 2
    value, position = ordered.gather(-1, middle), order.gather(-1, middle)

    gives_nan = count == 0 if skips_nan else count < x.size(-1)
    first_nan = is_nan.int().argmax(-1, keepdim=True)
    value = torch.where(gives_nan, x.gather(-1, first_nan), value)
    return value.squeeze(-1), torch.where(gives_nan, first_nan, position).squeeze(-1)
