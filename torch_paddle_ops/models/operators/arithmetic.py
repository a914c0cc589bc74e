"""Arithmetic on two or more operands."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from ..runtime import arithmetic, exportable
from ..translate import Numbers, Old, Scalar, as_tensor, call, folds, is_constant, translates
from ._elementwise import aligned, fold_pairs, is_integral, old_elementwise, operands, product

_FIRST_VERSION_THAT_FLOORS = 2_005_000


def _register_infix(name: str, old_suffix: str, function: Callable[[Any, Any], Any]) -> None:
    @translates(name, old_elementwise(old_suffix))
    def translation(x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1) -> Tensor:
        return function(*operands(x, y, axis))

    @folds(name)
    def folding(x: Numbers, y: Numbers) -> Numbers | None:
        return None if x.dtype == torch.bool else fold_pairs(x, y, function)


_register_infix("add", "add", operator.add)
_register_infix("subtract", "sub", operator.sub)
_register_infix("remainder", "mod", operator.mod)


@translates("multiply", old_elementwise("mul"))
def multiply(x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1) -> Tensor:
    return product(*operands(x, y, axis), x.dtype)


@folds("multiply")
def fold_multiply(x: Numbers, y: Numbers) -> Numbers | None:
    return None if x.dtype == torch.bool else fold_pairs(x, y, operator.mul)


@translates("add_n", Old("sum", inputs="X"))
def add_n(inputs: list[Tensor]) -> Tensor:
    return functools.reduce(operator.add, inputs)


@translates("divide", old_elementwise("div"))
def divide(x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1) -> Tensor:
    # torch computes `number / tensor` from the reciprocal, which rounds twice.
    dividend, divisor = operands(as_tensor(x), y, axis)
    if is_integral(x.dtype):
        return torch.div(dividend, divisor, rounding_mode="trunc")
    return dividend / divisor


@folds("divide")
def fold_divide(x: Numbers, y: Numbers) -> Numbers | None:
    return fold_trunc_divide(x, y) if is_integral(x.dtype) else fold_pairs(x, y, torch.div)


def _truncate_if_old(arguments: dict[str, Any], version: int) -> None:
    arguments["truncates"] = version < _FIRST_VERSION_THAT_FLOORS


@translates("floor_divide", old_elementwise("floordiv", adjust=_truncate_if_old))
def floor_divide(
    x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1, truncates: bool = False
) -> Tensor:
    # Not `//`, whose backward raises an error.
    dividend, divisor = operands(as_tensor(x), y, axis)
    return torch.div(dividend, divisor, rounding_mode="trunc" if truncates else "floor")


@folds("floor_divide")
def fold_floor_divide(x: Numbers, y: Numbers, *, truncates: bool = False) -> Numbers | None:
    if truncates:
        return fold_trunc_divide(x, y)
    on_traced = functools.partial(_quotient, arithmetic.floored_quotient)
    return fold_pairs(x, y, operator.floordiv, on_traced)


@translates("trunc_divide")
def trunc_divide(x: Tensor | Numbers, y: Tensor | Numbers) -> Tensor:
    return floor_divide(x, y, truncates=True)


@folds("trunc_divide")
def fold_trunc_divide(x: Numbers, y: Numbers) -> Numbers | None:
    on_tensors = functools.partial(torch.div, rounding_mode="trunc")
    return fold_pairs(x, y, on_tensors, functools.partial(_quotient, arithmetic.truncated_quotient))


def _quotient(of_any_sign: Callable[[int, int], int], dividend: Any, divisor: Any) -> Any:
    if _is_never_negative(dividend) and _is_never_negative(divisor):
        return dividend // divisor
    return call(of_any_sign, dividend, divisor)


def _is_never_negative(number: Any, depth: int = 4) -> bool:
    """True for a size, and for the sums, products and quotients of a few sizes."""
    node = number.node if isinstance(number, fx.Proxy) else number
    if not isinstance(node, fx.Node):
        return bool(number >= 0)
    if depth and node.target in (operator.add, operator.mul, operator.floordiv):
        return all(_is_never_negative(each, depth - 1) for each in node.args)
    return node.target in ("size", "numel")


@translates("elementwise_pow", old_elementwise("pow"))
def elementwise_pow(x: Tensor | Numbers, y: Tensor | Numbers, *, axis: int = -1) -> Tensor:
    # torch takes a negative power of an integer only from a tensor.
    base, exponent = operands(x, as_tensor(y) if is_integral(y.dtype) else y, axis)
    return base**exponent


@translates("pow", Old("pow", y=["FactorTensor", "factor"]))
def pow(x: Tensor, *, y: Scalar = 1.0) -> Tensor:
    if not is_integral(x.dtype):
        return x**y
    # Paddle first converts the exponent to the tensor's dtype.
    if is_constant(y) and y >= 0:
        return x ** int(y)
    return x ** call(torch.as_tensor, y, dtype=x.dtype)


def _register_extreme(
    name: str, old_suffix: str, on_tensors: Callable[..., Tensor], on_traced: Callable[..., Any]
) -> None:
    @translates(name, old_elementwise(old_suffix))
    def translation(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        # Not clamp for a constant, since a tie shares the gradient.
        return on_tensors(*aligned(x, y, axis))

    @folds(name)
    def folding(x: Numbers, y: Numbers) -> Numbers | None:
        if x.dtype == torch.bool:
            return None
        return fold_pairs(x, y, on_tensors, functools.partial(call, on_traced))


_register_extreme("maximum", "max", torch.maximum, torch.sym_max)
_register_extreme("minimum", "min", torch.minimum, torch.sym_min)
_register_extreme("fmax", "fmax", torch.fmax, torch.sym_max)
_register_extreme("fmin", "fmin", torch.fmin, torch.sym_min)


@translates("heaviside", old_elementwise("heaviside"))
def heaviside(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    # torch.heaviside has no gradient.
    left, right = aligned(x, y, axis)
    return torch.where(left == 0, right, left > 0)


@translates("atan2", Old("atan2", x="X1", y="X2"))
def atan2(x: Tensor, y: Tensor) -> Tensor:
    if is_integral(x.dtype):
        return call(exportable.atan2, x.to(torch.float64), y.to(torch.float64))
    return call(exportable.atan2, x, y)


@translates("copysign")
def copysign(x: Tensor, y: Tensor) -> Tensor:
    result = torch.copysign(x, y)
    return result.to(x.dtype) if is_integral(x.dtype) else result


@translates("lerp", Old("lerp"))
def lerp(x: Tensor, y: Tensor, weight: Tensor | Numbers) -> Tensor:
    # torch.lerp refuses the mixed dtypes that autocast gives.
    _, share = operands(x, weight)
    return x + share * (y - x)
