"""Padding that depends on the size of the input."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.torch_private import is_exporting
from .arithmetic import larger


def same_padding(size: int, kernel_size: int, stride: int) -> tuple[int, int]:
    """The padding at each end that gives ceil(size / stride) windows. The far end gets more."""
    total = larger(kernel_size - 1 - (size - 1) % stride, 0)
    return total // 2, total - total // 2


def pad_circular(x: Tensor, pad: Sequence[int]) -> Tensor:
    """As F.pad's circular mode, which cannot wrap around more than once."""
    wraps_once = (amount <= x.size(-1 - position // 2) for position, amount in enumerate(pad))
    if not is_exporting() and all(wraps_once):
        return F.pad(x, pad, mode="circular")
    for position in range(0, len(pad), 2):
        dim = -1 - position // 2
        size = x.size(dim)
        sources = torch.arange(-pad[position], size + pad[position + 1], device=x.device)
        # ONNX has no remainder by an open size, unless that is a tensor.
        x = x.index_select(dim, sources % sources.new_full((), size))
    return x
