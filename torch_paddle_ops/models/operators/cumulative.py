"""Running sums, products and extremes along an axis."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime import exportable
from ..translate import Old, Size, call, translates
from .reductions import same_dtype


def _scan(
    function: Callable[..., Tensor],
    identity: float,
    x: Tensor,
    axis: int,
    *,
    flatten: bool,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    """With `exclusive`, each result leaves out its own element, so the first is `identity`."""
    is_scalar = not flatten and x.ndim == 0
    if flatten or is_scalar:
        x, axis = x.flatten(), 0
    if reverse:
        x = x.flip(axis)
    result = function(x, axis)
    if exclusive:
        shifted = call(F.pad, result.movedim(axis, -1), [1, 0], value=identity)[..., :-1]
        result = shifted.movedim(-1, axis)
    if reverse:
        result = result.flip(axis)
    return result.reshape(()) if is_scalar else result


@translates("cumsum", Old("cumsum", defaults={"axis": -1}))
def cumsum(
    x: Tensor, axis: Size, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    function = functools.partial(torch.cumsum, **same_dtype(x))
    return _scan(function, 0, x, axis, flatten=flatten, exclusive=exclusive, reverse=reverse)


@translates("cumprod", Old("cumprod"))
def cumprod(x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    function = functools.partial(torch.cumprod, **same_dtype(x))
    return _scan(function, 1, x, dim, flatten=False, exclusive=exclusive, reverse=reverse)


@translates("logcumsumexp", Old("logcumsumexp"))
def logcumsumexp(
    x: Tensor,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    options = {"flatten": flatten, "exclusive": exclusive, "reverse": reverse}
    result = _scan(
        lambda x, dim: call(exportable.logcumsumexp, x, dim), -torch.inf, x, axis, **options
    )
    if not exclusive:
        return result
    # Paddle starts from the lowest finite number.
    limits: Any = call(torch.finfo, result.dtype)
    return result.clamp(min=limits.min)


def _register_extreme(name: str) -> None:
    @translates(name, Old(name, outputs=["out", "indices"]))
    def running_extreme(
        x: Tensor, *, axis: int = -1, dtype: torch.dtype = torch.int64
    ) -> tuple[Tensor, Tensor]:
        found = getattr(x, name)(axis)
        return found[0], found[1].to(dtype)


_register_extreme("cummax")
_register_extreme("cummin")
