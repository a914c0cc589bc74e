"""Moves the elements of images between positions and channels."""

import torch.nn.functional as F
from torch import Tensor

from ..._core.torch_private import is_exporting


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    """On a CPU, torch's own leaves the shape of an empty tensor as it is."""
    if is_exporting() or x.numel() > 0:
        return F.pixel_unshuffle(x, factor)
    images, channels, height, width = x.shape
    return x.reshape(images, channels * factor**2, height // factor, width // factor)
