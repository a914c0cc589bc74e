"""Between Python's numbers and tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor


def vector(items: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """As torch.tensor, which would make a compiled graph fix each size among the items."""
    return torch.stack([torch.full((), item, dtype=dtype, device=device) for item in items])
