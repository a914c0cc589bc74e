"""torch's own calls, in forms that ONNX also computes rightly. An eager call is torch's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._core.torch_private import is_exporting


def angle(x: Tensor) -> Tensor:
    if not is_exporting() or not x.is_complex():
        return torch.angle(x)
    return atan2(x.imag, x.real)


def any_true(x: Tensor, dim: int | list[int], keepdim: bool = False) -> Tensor:
    """In ONNX, any() is true of an empty tensor."""
    if not is_exporting():
        return x.any(dim, keepdim)
    return x.long().sum(dim, keepdim) > 0


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """ONNX's own has the wrong sign on the axes, and gives 0 for NaN."""
    if not is_exporting():
        return torch.atan2(y, x)
    # The reciprocal tells -0 from 0.
    is_below, is_left = ((part < 0) | (part.reciprocal() < 0) for part in (y, x))
    rise, run = torch.where(is_below, -y, y), torch.where(is_left, -x, x)
    acute = torch.where((rise + run).isnan(), torch.nan, torch.atan2(rise, run))
    acute = acute.masked_fill((rise == torch.inf) & (run == torch.inf), torch.pi / 4)
    upper = torch.where(is_left, torch.pi - acute, acute)
    return torch.where(is_below, -upper, upper)


def bernoulli(probabilities: Tensor) -> Tensor:
    """ONNX's own gives 0 with these probabilities, and not 1."""
    if not is_exporting():
        return torch.bernoulli(probabilities)
    return (torch.rand_like(probabilities) < probabilities).to(probabilities.dtype)


def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """ONNX subtracts the largest of the whole axis, so a sum of much smaller ones would be 0.

    Here each result has its own sum, which takes memory in the square of the length.
    """
    if not is_exporting():
        return torch.logcumsumexp(x, dim)
    positions = torch.arange(x.size(dim), device=x.device)
    is_earlier = positions <= positions.unsqueeze(1)
    terms = torch.where(is_earlier, x.movedim(dim, -1).unsqueeze(-2), -torch.inf)
    return logsumexp(terms, -1).movedim(-1, dim)


def logsigmoid(x: Tensor) -> Tensor:
    """ONNX takes the logarithm of a sigmoid, which loses all its digits far below 0."""
    if not is_exporting():
        return F.logsigmoid(x)
    return -F.softplus(-x)


def logsumexp(x: Tensor, dim: int | list[int], keepdim: bool = False) -> Tensor:
    """After a -inf, onnxruntime does not subtract the largest, and so its sum can underflow."""
    if not is_exporting() or x.ndim == 0:
        return x.logsumexp(dim, keepdim)
    largest = x.amax(dim, keepdim=True)
    shift = largest.masked_fill(largest.abs() == torch.inf, 0)
    return (x - shift).exp().sum(dim, keepdim).log() + shift.sum(dim, keepdim)


def magnitude(x: Tensor) -> Tensor:
    """ONNX squares the parts of a complex number, which can overflow or underflow."""
    if not is_exporting():
        return torch.abs(x)
    larger = torch.maximum(x.real.abs(), x.imag.abs()).detach()
    scale = larger.masked_fill((larger == 0) | (larger == torch.inf), 1)
    return torch.complex(x.real / scale, x.imag / scale).abs() * scale


def scatter_mean(x: Tensor, dim: int, index: Tensor, values: Tensor, include_self: bool) -> Tensor:
    """ONNX has no mean among its ways to scatter, and would keep the last value."""
    if not is_exporting():
        return x.scatter_reduce(dim, index, values, "mean", include_self=include_self)
    zeros = torch.zeros_like(x)
    sums = zeros.scatter_add(dim, index, values)
    counts = zeros.scatter_add(dim, index, torch.ones_like(values))
    if include_self:
        sums, counts = sums + x, counts + 1
    divisors = counts.clamp(min=1)
    means = sums / divisors if x.is_floating_point() else sums // divisors
    return torch.where(counts > 0, means, x)


def shift_bytes(x: Tensor, shift: Tensor, to_left: bool) -> Tensor:
    """ONNX would take a uint8 for an int8."""
    function = torch.bitwise_left_shift if to_left else torch.bitwise_right_shift
    if not is_exporting():
        return function(x, shift)
    return function(x.int(), shift.int()).to(torch.uint8)
