"""Operators that order, search or count a tensor's elements."""

import math
from typing import Any

import torch
from torch import Tensor

from ..runtime import counting, sorting
from ..translate import Old, Size, UnsupportedError, call, translates
from ._elementwise import is_integral

_WITH_INDICES = ("Out", "Indices")
# They only say which results are wanted, and a result that nothing uses is dropped anyway.
_WANTED_RESULTS = ["return_index", "return_inverse", "return_counts"]


def _as_indices(indices: Tensor, dtype: torch.dtype | None) -> Tensor:
    return indices if dtype in (None, torch.int64) else indices.to(dtype)


def _register_position(name: str, old_name: str) -> None:
    @translates(name, Old(old_name), may_give_scalar=True)
    def position(
        x: Tensor,
        axis: Size,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        if flatten and keepdims:  # ONNX would keep only one axis
            return _as_indices(getattr(x, name)().reshape([1] * x.ndim), dtype)
        keepdim = {"keepdim": True} if keepdims else {}
        return _as_indices(getattr(x, name)(None if flatten else axis, **keepdim), dtype)


_register_position("argmax", "arg_max")
_register_position("argmin", "arg_min")


def _register_extreme(name: str) -> None:
    @translates(f"{name}_with_index")
    def extreme(
        x: Tensor, dim: Size, *, keepdim: bool = False, flatten: bool = False
    ) -> tuple[Tensor, Tensor]:
        if not flatten:
            found = getattr(x, name)(dim, keepdim)
            return found[0], found[1]
        found = getattr(x.flatten(), name)(0)
        shape = [1] * x.ndim if keepdim else []
        return found[0].reshape(shape), found[1].reshape(shape)


_register_extreme("max")
_register_extreme("min")


@translates("argsort", Old("argsort", outputs=_WITH_INDICES), ignores=["stable"])
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Without `stable` Paddle promises no order among equals, so the stable one always serves."""
    found = x.sort(dim=axis, descending=descending, stable=True)
    return found[0], found[1]


@translates(
    "topk",
    Old("top_k_v2", outputs=_WITH_INDICES, defaults={"k": 1}),
    Old("top_k", outputs=_WITH_INDICES, defaults={"k": 1}),
    ignores=["sorted"],
)
def topk(x: Tensor, k: Size, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """It always sorts, as Paddle does on a GPU."""
    found = x.topk(k, axis, largest=largest)
    return found[0], found[1]


@translates("kthvalue", Old("kthvalue", outputs=_WITH_INDICES), may_give_scalar=True)
def kthvalue(
    x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    found = x.kthvalue(k, axis, keepdim)
    return found[0], found[1]


@translates("mode", Old("mode", outputs=_WITH_INDICES), may_give_scalar=True)
def mode(x: Tensor, *, axis: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    found = x.mode(axis, keepdim)
    return found[0], found[1]


def _only_axis(axis: list[int] | None) -> int | None:
    if axis and len(axis) > 1:
        raise UnsupportedError("several axes")
    return axis[0] if axis else None


@translates(
    "unique",
    Old("unique", outputs=["Out", "Indices", "Index", "Counts"]),
    Old("unique_with_counts", outputs=["Out", "Indices", "Index", "Count"]),
    ignores=_WANTED_RESULTS,
)
def unique(
    x: Tensor,
    *,
    axis: list[int] | None = None,
    dtype: torch.dtype = torch.int64,
    is_sorted: bool = False,
) -> tuple[Tensor, ...]:
    """Unsorted values come in the order of their first appearance."""
    dim = _only_axis(axis) if is_sorted else None
    found: Any = call(torch.unique, x.detach(), return_inverse=True, return_counts=True, dim=dim)
    values, inverse, counts = found[0], found[1].flatten(), found[2]
    first = call(sorting.first_appearances, inverse, counts.size(0))
    if not is_sorted:
        order = first.argsort()
        values, first, counts = values[order], first[order], counts[order]
        inverse = order.argsort()[inverse]
    return values, *(_as_indices(each, dtype) for each in (first, inverse, counts))


@translates(
    "unique_consecutive",
    Old("unique_consecutive", outputs=["Out", "Index", "Counts"]),
    ignores=_WANTED_RESULTS,
)
def unique_consecutive(
    x: Tensor, *, axis: list[int] | None = None, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    options = {"return_inverse": True, "return_counts": True, "dim": _only_axis(axis)}
    found: Any = call(torch.unique_consecutive, x.detach(), **options)
    return found[0], _as_indices(found[1].flatten(), dtype), _as_indices(found[2], dtype)


@translates("searchsorted", Old("searchsorted"))
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    # torch warns about operands that it has to copy.
    return torch.searchsorted(
        sorted_sequence.contiguous(), values.contiguous(), out_int32=out_int32, right=right
    )


@translates("bincount", Old("bincount", defaults={"minlength": 0}))
def bincount(x: Tensor, weights: Tensor | None, minlength: Size) -> Tensor:
    if weights is None:
        return x.bincount(minlength=minlength)
    return x.bincount(weights.detach(), minlength).to(weights.dtype)


@translates("histogram", Old("histogram", input="X"))
def histogram(
    input: Tensor,
    weight: Tensor | None,
    *,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    density: bool = False,
) -> Tensor:
    if bins < 1:
        raise UnsupportedError(f"bins={bins}")
    if not -math.inf < min <= max < math.inf:
        raise UnsupportedError(f"min={min} and max={max}")
    if is_integral(input.dtype):
        min, max = int(min), int(max)
    totals = call(counting.histogram, input, weight, bins, min, max, density)
    return totals if weight is None and not density else totals.to(torch.float32)
