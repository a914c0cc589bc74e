"""A tensor times a number, plus a number."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..translate import (
    Doubt,
    Number,
    Numbers,
    Old,
    Scalar,
    call,
    folds,
    is_constant,
    is_in_doubt,
    translates,
)
from ._elementwise import INDEX_DTYPES, is_integral, product


@translates("scale", Old("scale", scale=["ScaleTensor", "scale"]))
def scale(
    x: Tensor, scale: Scalar = 1.0, *, bias: Number = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """Every export ends each output with a scale of 1, which becomes no call at all."""
    if is_in_doubt(x, Doubt.DTYPE) and is_constant(scale) and scale % 1 == bias % 1 == 0:
        return _affine(x, int(scale), int(bias), bias_after_scale)  # which suits any dtype
    factor: Any = scale
    if is_integral(x.dtype):  # Paddle first converts both numbers to the tensor's dtype
        factor = int(scale) if is_constant(scale) else call(torch.as_tensor, scale, dtype=x.dtype)
        bias = int(bias)
    return _affine(x, factor, bias, bias_after_scale, functools.partial(product, dtype=x.dtype))


@folds("scale")
def fold_scale(
    x: Numbers, scale: Number = 1.0, *, bias: Number = 0.0, bias_after_scale: bool = True
) -> Numbers | None:
    if scale == 1 and bias == 0:
        return x
    if x.dtype in INDEX_DTYPES:
        scale, bias = int(scale), int(bias)
    elif not x.dtype.is_floating_point:
        return None

    def scaled(item: Any) -> Any:
        if not is_constant(item):
            return _affine(item, scale, bias, bias_after_scale)
        element = torch.tensor(item, dtype=x.dtype, device="cpu")
        return _affine(element, scale, bias, bias_after_scale).item()

    return Numbers(tuple(map(scaled, x.items)), x.dtype, x.ndim)


def _affine(
    x: Any,
    scale: Any,
    bias: float,
    bias_after_scale: bool,
    multiply: Callable[..., Any] = operator.mul,
) -> Any:
    if bias and not bias_after_scale:
        x = x + bias
    if not (is_constant(scale) and scale == 1):
        x = multiply(x, scale)
    return x + bias if bias and bias_after_scale else x


@translates("increment", Old("increment", value="step"))
def increment(x: Tensor, *, value: Number = 1.0) -> Tensor:
    return scale(x, bias=value)


@folds("increment")
def fold_increment(x: Numbers, *, value: Number = 1.0) -> Numbers | None:
    return fold_scale(x, bias=value)
