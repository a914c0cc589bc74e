"""Comparisons, and logical and bitwise operators."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..runtime import exportable, logic
from ..translate import Number, Numbers, Old, call, folds, is_constant, translates
from ._elementwise import fold_pairs, in_dtype_of, operands


def _register_comparison(name: str, function: Callable[[Any, Any], Any]) -> None:
    @translates(name, Old(name))
    def translation(x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1) -> Tensor:
        return function(*operands(x, y, axis))

    @folds(name)
    def folding(x: Numbers, y: Numbers) -> Numbers | None:
        # Symbolic bools cannot be compared.
        return None if x.dtype == torch.bool else fold_pairs(x, y, function, dtype=torch.bool)


_register_comparison("equal", operator.eq)
_register_comparison("not_equal", operator.ne)
_register_comparison("less_than", operator.lt)
_register_comparison("less_equal", operator.le)
_register_comparison("greater_than", operator.gt)
_register_comparison("greater_equal", operator.ge)


@translates("equal_all", Old("equal_all"), may_give_scalar=True)
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    return call(logic.equal_all, x, y)


def _parse_tolerances(arguments: dict[str, Any], version: int) -> None:
    for name in ("rtol", "atol"):
        if isinstance(arguments.get(name), str):
            arguments[name] = float(arguments[name])


def _old_closeness(name: str) -> Old:
    return Old(
        name,
        x="Input",
        y="Other",
        rtol=["Rtol", "rtol"],
        atol=["Atol", "atol"],
        adjust=_parse_tolerances,
    )


@translates("isclose", _old_closeness("isclose"))
def isclose(
    x: Tensor, y: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, *, equal_nan: bool = False
) -> Tensor:
    return torch.isclose(x, in_dtype_of(x, y), rtol=rtol, atol=atol, equal_nan=equal_nan)


@translates("allclose", _old_closeness("allclose"), may_give_scalar=True)
def allclose(
    x: Tensor, y: Tensor, rtol: Number = 1e-5, atol: Number = 1e-8, *, equal_nan: bool = False
) -> Tensor:
    return isclose(x, y, rtol, atol, equal_nan=equal_nan).all()


def _register_test(name: str, function: Callable[[Tensor], Tensor]) -> None:
    # The old operator without _v2 is another one, which reduces to one answer.
    @translates(name, Old(f"{name}_v2"))
    def translation(x: Tensor) -> Tensor:
        return function(x)


_register_test("isnan", torch.isnan)
_register_test("isinf", torch.isinf)
_register_test("isfinite", torch.isfinite)


def _register_logical(
    name: str, on_tensors: Callable[[Tensor, Tensor], Tensor], on_bits: Callable[[Any, Any], Any]
) -> None:
    """The bitwise operator does the same on bools, and Paddle writes it for & and |."""

    @translates(f"logical_{name}", Old(f"logical_{name}"))
    def logical(x: Tensor, y: Tensor) -> Tensor:
        return on_tensors(x, y)

    @translates(f"bitwise_{name}", Old(f"bitwise_{name}"))
    def bitwise(x: Tensor | Numbers, y: Tensor | Numbers) -> Tensor:
        return on_bits(*operands(x, y))

    @folds(f"logical_{name}")
    @folds(f"bitwise_{name}")
    def folding(x: Numbers, y: Numbers) -> Numbers | None:
        if x.dtype != torch.bool or on_bits is operator.xor:  # a symbolic bool has no ^
            return None
        return fold_pairs(x, y, on_bits)


_register_logical("and", torch.logical_and, operator.and_)
_register_logical("or", torch.logical_or, operator.or_)
_register_logical("xor", torch.logical_xor, operator.xor)


@translates("logical_not", Old("logical_not"))
def logical_not(x: Tensor) -> Tensor:
    return torch.logical_not(x)


@translates("bitwise_not", Old("bitwise_not"))
def bitwise_not(x: Tensor) -> Tensor:
    return ~x


@folds("logical_not")
@folds("bitwise_not")
def fold_not(x: Numbers) -> Numbers | None:
    if x.dtype != torch.bool:
        return None
    items = [not item if is_constant(item) else call(torch.sym_not, item) for item in x.items]
    return Numbers(tuple(items), torch.bool, x.ndim)


@translates("bitwise_left_shift", ignores=["is_arithmetic"])
def bitwise_left_shift(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == torch.uint8:
        return call(exportable.shift_bytes, x, y, to_left=True)
    return torch.bitwise_left_shift(x, y)


@translates("bitwise_right_shift")
def bitwise_right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool = True) -> Tensor:
    if x.dtype == torch.uint8:
        return call(exportable.shift_bytes, x, y, to_left=False)
    if is_arithmetic:
        return torch.bitwise_right_shift(x, y)
    return call(logic.logical_right_shift, x, y)
