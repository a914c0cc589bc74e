"""The norm of a weight, which torch has only as a parametrization, and norms of one value."""

import math

import torch
from torch import Tensor

from ...ops._support.sizes import provably
from ._open_sizes import is_open


def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iterations: int, eps: float
) -> Tensor:
    """Divides by the largest singular value. Each call starts its estimate from `u` and `v`."""
    matrix = weight.movedim(dim, 0).flatten(1)
    fixed, u, v = matrix.detach(), u.flatten(), v.flatten()
    for _ in range(power_iterations):
        v = u @ fixed
        v = v / (torch.linalg.vector_norm(v) + eps)
        u = fixed @ v
        u = u / (torch.linalg.vector_norm(u) + eps)
    return weight / (u @ matrix @ v)


def doubled_if_single(x: Tensor, is_alone: bool) -> Tensor:
    """torch refuses to normalise one value. Two equal ones have the same mean and variance.

    Where no other channel shares its group, the value is centred first. torch would round there.
    """
    pixels = math.prod(x.shape[2:])
    if is_open(pixels):
        return x - x.mean(list(range(2, x.ndim)), keepdim=True) if is_alone else x
    if not provably(pixels == 1):
        return x
    x = x - x if is_alone else x
    return torch.cat([x, x], -1) if x.ndim > 2 else torch.stack([x, x], -1)


def undoubled(y: Tensor, x: Tensor) -> Tensor:
    """Of the norm of what doubled_if_single made of `x`."""
    if y.ndim > x.ndim:
        return y[..., 0]
    return y[..., :1] if provably(y.size(-1) != x.size(-1)) else y
