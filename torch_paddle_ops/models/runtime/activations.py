"""Activations that torch has, but cannot export."""

import torch.nn.functional as F
from torch import Tensor


def rrelu(x: Tensor, lower: float, upper: float, training: bool) -> Tensor:
    """ONNX has no form of F.rrelu, even in eval mode, where its slope is fixed."""
    if training:
        return F.rrelu(x, lower, upper, training=True)
    return F.leaky_relu(x, (lower + upper) / 2)
