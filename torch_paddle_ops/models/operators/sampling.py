"""Operators that draw random numbers. They use torch's generator.

A seed of an operator's own asks for one sequence of Paddle's, which we cannot give.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime import exportable
from ..translate import Old, Scalar, Size, UnsupportedError, call, create, is_constant, translates
from ._complex import widened

_SHAPE_SOURCES = ["ShapeTensor", "ShapeTensorList", "shape"]


def _stretched(noise: Tensor, scale: Scalar, shift: Scalar) -> Tensor:
    if not (is_constant(scale) and scale == 1):
        noise = noise * scale
    return noise if is_constant(shift) and shift == 0 else noise + shift


@translates(
    "uniform", Old("uniform_random", shape=_SHAPE_SOURCES, ignores=["diag_step", "diag_val"])
)
def uniform(
    shape: list[Size],
    min: Scalar = -1.0,
    max: Scalar = 1.0,
    *,
    dtype: torch.dtype = torch.float32,
    seed: Literal[0] = 0,
    diag_num: Literal[0] = 0,
) -> Tensor:
    return _stretched(create(torch.rand, shape, dtype=dtype), max - min, min)


@translates("gaussian", Old("gaussian_random", shape=_SHAPE_SOURCES))
def gaussian(
    shape: list[Size],
    *,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: torch.dtype = torch.float32,
    seed: Literal[0] = 0,
) -> Tensor:
    return _stretched(create(torch.randn, shape, dtype=dtype), std, mean)


@translates("randint", Old("randint", shape=_SHAPE_SOURCES))
def randint(
    shape: list[Size],
    *,
    low: int,
    high: int,
    dtype: torch.dtype = torch.int64,
    seed: Literal[0] = 0,
) -> Tensor:
    return create(torch.randint, low, high, shape, dtype=dtype)


@translates("randperm", Old("randperm"))
def randperm(*, n: int, dtype: torch.dtype = torch.int64, seed: Literal[0] = 0) -> Tensor:
    return create(torch.randperm, n, dtype=dtype)


@translates("bernoulli", Old("bernoulli"))
def bernoulli(x: Tensor) -> Tensor:
    return call(exportable.bernoulli, x)


@translates("multinomial", Old("multinomial"))
def multinomial(x: Tensor, num_samples: Size = 1, *, replacement: bool = False) -> Tensor:
    return torch.multinomial(x, num_samples, replacement)


@translates("gumbel_softmax", Old("gumbel_softmax"))
def gumbel_softmax(
    x: Tensor, *, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Tensor:
    if not temperature > 0:
        raise UnsupportedError(f"temperature={temperature}")
    # In float16 the noise can be infinite.
    return call(F.gumbel_softmax, widened(x), temperature, hard, dim=axis).type_as(x)
