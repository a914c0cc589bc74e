"""Reductions whose gradient differs from torch's."""

import torch
from torch import Tensor


def largest(x: Tensor, dim: int | list[int], keepdim: bool = False) -> Tensor:
    """As amax, but each of several equal elements gets the whole gradient."""
    return _with_whole_gradient(x.amax(dim, keepdim), x, dim, keepdim)


def smallest(x: Tensor, dim: int | list[int], keepdim: bool = False) -> Tensor:
    """The same for amin."""
    return _with_whole_gradient(x.amin(dim, keepdim), x, dim, keepdim)


def _with_whole_gradient(extreme: Tensor, x: Tensor, dim: int | list[int], keepdim: bool) -> Tensor:
    if not extreme.requires_grad:
        return extreme
    value = extreme.detach()
    dims = [dim] if isinstance(dim, int) else dim
    reduced = [each % max(x.ndim, 1) for each in dims]
    aligned = value.reshape([1 if d in reduced else size for d, size in enumerate(x.shape)])
    ties = (x == aligned).sum(dim, keepdim)
    # The difference is 0, and carries the gradient, which torch then divides by the ties.
    return torch.where(value.isfinite(), value + (extreme - value) * ties, extreme)
