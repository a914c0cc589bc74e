"""Operators that make a tensor from nothing but sizes and constants."""

import torch
from torch import Tensor

from ..translate import (
    Number,
    Numbers,
    Old,
    Size,
    create,
    translates,
)


@translates("full_int_array")
def full_int_array(*, value: list[int], dtype: torch.dtype = torch.int64) -> Numbers:
    return Numbers(tuple(value), dtype)


@translates("full")
def full(*, shape: list[Size], value: Number, dtype: torch.dtype) -> Tensor | Numbers:
    value = torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item()
    if shape in ([], [1]):
        return Numbers((value,), dtype, ndim=len(shape))
    return create(torch.full, shape, value, dtype=dtype)


@translates("shape64")
def shape64(input: Tensor) -> Numbers:
    return Numbers(tuple(input.shape), torch.int64)


@translates("shape", Old("shape"))
def shape(input: Tensor) -> Numbers:
    return Numbers(tuple(input.shape), torch.int32)
