"""Operators that reduce some axes of a tensor to one element."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from ..runtime import exportable, sorting
from ..translate import Doubt, Numbers, Old, Size, call, folds, is_constant, is_in_doubt, translates

_INDEX_DTYPES = (torch.int32, torch.int64)


def old_reduction(name: str, **sources: str) -> Old:
    """Each of them has both dtype attributes, but only the sum reads one."""
    return Old(
        name,
        defaults={"axis": [0]},
        ignores=["in_dtype", "out_dtype"],
        adjust=None,
        outputs=["Out"],
        axis=["AxisTensor", "AxisTensorList", "dim"],
        keepdim="keep_dim",
        **sources,
    )


def reduced_dims(x: Tensor, axis: list[int], reduce_all: bool = False) -> list[int]:
    """No axes means all of them. Both frameworks give a 0-d tensor the axis 0."""
    return axis if axis and not reduce_all else list(range(max(x.ndim, 1)))


def over(x: Tensor, axis: list[int], keepdim: bool, reduce_all: bool = False) -> dict[str, Any]:
    """The arguments of torch's reduction."""
    dims = reduced_dims(x, axis, reduce_all)
    arguments: dict[str, Any] = {"dim": dims[0] if len(dims) == 1 else dims}
    return arguments | {"keepdim": True} if keepdim else arguments


def reducible(
    x: Tensor, axis: list[int], keepdim: bool, reduce_all: bool = False
) -> tuple[Tensor, dict[str, Any]]:
    """The tensor to reduce, and those arguments. A reduction of all of it needs no rank."""
    if (reduce_all or not axis) and not keepdim and is_in_doubt(x, Doubt.RANK):
        return x.flatten(), {"dim": 0}
    return x, over(x, axis, keepdim, reduce_all)


def same_dtype(x: Tensor) -> dict[str, Any]:
    """The argument that keeps torch from widening integers to int64."""
    is_widened = not (x.dtype.is_floating_point or x.dtype.is_complex or x.dtype == torch.int64)
    return {"dtype": x.dtype} if is_widened else {}


def _dtype_of_sum(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype in (torch.bool, torch.int32) else dtype


@translates("sum", old_reduction("reduce_sum", dtype="out_dtype"), may_give_scalar=True)
def sum_(
    x: Tensor,
    axis: list[Size],
    *,
    dtype: torch.dtype | None = None,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    whole, dims = reducible(x, axis, keepdim, reduce_all)
    if is_in_doubt(x, Doubt.DTYPE):  # torch widens integers much as Paddle does
        return whole.sum(**dims, dtype=dtype)
    dtype = dtype or _dtype_of_sum(x.dtype)
    cast = same_dtype(x) if dtype == x.dtype else {"dtype": dtype}
    return whole.sum(**dims, **cast)


@translates("nansum")
def nansum(
    x: Tensor, *, axis: list[int], dtype: torch.dtype | None = None, keepdim: bool = False
) -> Tensor:
    return x.nansum(**over(x, axis, keepdim), dtype=dtype or _dtype_of_sum(x.dtype))


@translates("mean", old_reduction("reduce_mean"), may_give_scalar=True)
def mean(x: Tensor, axis: list[Size], *, keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    whole, dims = reducible(x, axis, keepdim, reduce_all)
    if is_in_doubt(x, Doubt.DTYPE):
        return whole.double().mean(**dims).type_as(x)
    if x.dtype.is_floating_point or x.dtype.is_complex:
        return whole.mean(**dims)
    return whole.double().mean(**dims).to(x.dtype)


@translates("mean_all", Old("mean"), may_give_scalar=True)
def mean_all(x: Tensor) -> Tensor:
    return x.mean()


@translates("prod", old_reduction("reduce_prod"), may_give_scalar=True)
def prod(x: Tensor, axis: list[Size], *, keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    whole, _ = reducible(x, axis, keepdim, reduce_all)
    if whole is not x:
        return whole.prod(0, **same_dtype(x))
    dims, cast = reduced_dims(x, axis, reduce_all), same_dtype(x)
    if len(dims) == 1:
        return x.prod(**over(x, dims, keepdim), **cast)
    for dim in dims:  # torch takes one at a time
        x = x.prod(dim, keepdim=True, **cast)
    return x if keepdim else x.squeeze(dims)


def _register_extreme(name: str) -> None:
    """Equal elements share the gradient, as in Paddle 3, where max and amax are the same."""

    @translates(
        name,
        f"a{name}",
        old_reduction(f"reduce_{name}"),
        old_reduction(f"reduce_a{name}"),
        may_give_scalar=True,
    )
    def extreme(
        x: Tensor, axis: list[Size], *, keepdim: bool = False, reduce_all: bool = False
    ) -> Tensor:
        whole, dims = reducible(x, axis, keepdim, reduce_all)
        return getattr(whole, f"a{name}")(**dims)


_register_extreme("max")
_register_extreme("min")


def _register_logical(name: str) -> None:
    @translates(name, old_reduction(f"reduce_{name}"), may_give_scalar=True)
    def logical(
        x: Tensor, *, axis: list[Size], keepdim: bool = False, reduce_all: bool = False
    ) -> Tensor:
        whole, dims = reducible(x, axis, keepdim, reduce_all)
        truths = whole if x.dtype == torch.bool else whole.bool()
        return truths.all(**dims) if name == "all" else call(exportable.any_true, truths, **dims)


_register_logical("all")
_register_logical("any")


@translates("logsumexp", Old("logsumexp", defaults={"axis": [0]}), may_give_scalar=True)
def logsumexp(
    x: Tensor, *, axis: list[int], keepdim: bool = False, reduce_all: bool = False
) -> Tensor:
    x, dims = reducible(x, axis, keepdim, reduce_all)
    return call(exportable.logsumexp, x, **dims)


# Paddle's functions work `unbiased` into the correction.
@translates("var", ignores=["unbiased"])
def var(x: Tensor, *, axis: list[int], keepdim: bool = False, correction: float = 1.0) -> Tensor:
    return x.var(**over(x, axis, keepdim), correction=correction)


@translates("std", ignores=["unbiased"])
def std(x: Tensor, *, axis: list[int], keepdim: bool = False, correction: float = 1.0) -> Tensor:
    return x.std(**over(x, axis, keepdim), correction=correction)


def _register_median(name: str) -> None:
    @translates(name)
    def median(
        x: Tensor, *, axis: list[int], keepdim: bool = True, mode: Literal["avg", "min"] = "avg"
    ) -> tuple[Tensor, ...]:
        skips_nan = name == "nanmedian"
        dims = reduced_dims(x, axis)
        ends = list(range(-len(dims), 0))
        rows = x.movedim(dims, ends).flatten(ends[0])

        def restored(result: Tensor) -> Tensor:
            for dim in sorted(dim % x.ndim for dim in dims) if keepdim and x.ndim else []:
                result = result.unsqueeze(dim)
            return result

        lower = call(sorting.lower_median, rows, skips_nan)
        if mode == "min":
            return restored(lower[0]), restored(lower[1])
        upper = -call(sorting.lower_median, -rows, skips_nan)[0]
        middle = (lower[0] + upper) / 2
        return (restored(middle if x.dtype.is_floating_point else middle.to(x.dtype)),)


_register_median("median")
_register_median("nanmedian")


def _register_folding(
    name: str, combine: Callable[[Any, Any], Any], dtypes: tuple[torch.dtype, ...]
) -> None:
    @folds(name)
    def folding(
        x: Numbers, *, dtype: torch.dtype | None = None, keepdim: bool = False
    ) -> Numbers | None:
        """There is only one axis to reduce."""
        dtype = dtype or (_dtype_of_sum(x.dtype) if name == "sum" else x.dtype)
        if not x.items or x.dtype not in dtypes or dtype not in dtypes:
            return None
        return Numbers((functools.reduce(combine, x.items),), dtype, x.ndim if keepdim else 0)


def _larger(a: Any, b: Any) -> Any:
    return max(a, b) if is_constant(a) and is_constant(b) else call(torch.sym_max, a, b)


def _smaller(a: Any, b: Any) -> Any:
    return min(a, b) if is_constant(a) and is_constant(b) else call(torch.sym_min, a, b)


_register_folding("sum", operator.add, _INDEX_DTYPES)
_register_folding("prod", operator.mul, _INDEX_DTYPES)
_register_folding("max", _larger, _INDEX_DTYPES)
_register_folding("min", _smaller, _INDEX_DTYPES)
_register_folding("all", operator.and_, (torch.bool,))
_register_folding("any", operator.or_, (torch.bool,))
