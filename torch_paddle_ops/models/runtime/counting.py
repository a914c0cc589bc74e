"""A histogram with Paddle's bins. torch.histc has no weights, and torch.histogram needs a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops._support.dtypes import compute_dtype


def histogram(
    x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, density: bool
) -> Tensor:
    """If `low` equals `high`, the bins span the data. Integers are binned exactly."""
    values = x.detach().flatten()
    values = values.to(compute_dtype(x.dtype) if x.is_floating_point() else torch.int64)
    if low == high:
        first, last = _range_of(values)
    else:
        first, last = values.new_full((), low), values.new_full((), high)

    is_inside = (values >= first) & (values <= last)
    bin = torch.div((values - first) * bins, last - first, rounding_mode="trunc").long()
    # The last bin includes its end. One more takes what lies outside.
    bin = torch.where(is_inside, bin.clamp(0, bins - 1), bins)
    if weight is None:
        amounts = bin.new_ones(()).expand_as(bin)
    else:
        amounts = weight.flatten().to(compute_dtype(weight.dtype))
    totals = amounts.new_zeros(bins + 1).scatter_add(0, bin, amounts)[:bins]
    if not density:
        return totals
    totals = totals.to(compute_dtype(x.dtype))
    return totals / totals.sum() * bins / (last - first)


def _range_of(values: Tensor) -> tuple[Tensor, Tensor]:
    """Of those that are finite. If they are all equal, it reaches 1 to either side."""
    limits = torch.finfo(values.dtype) if values.is_floating_point() else torch.iinfo(values.dtype)
    # One more element is added and left out, since an empty tensor has no minimum.
    is_left_out = F.pad(~values.isfinite(), (0, 1), value=True)
    values = F.pad(values, (0, 1))
    first = values.masked_fill(is_left_out, limits.max).amin(0)
    last = values.masked_fill(is_left_out, limits.min).amax(0)
    margin = (first == last).to(values.dtype)
    return first - margin, last + margin
