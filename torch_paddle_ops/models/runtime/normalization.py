"""The norm of a weight, which torch has only as a parametrization."""

import torch
from torch import Tensor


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
