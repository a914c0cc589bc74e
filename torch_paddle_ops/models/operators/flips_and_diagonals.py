"""Operators that reverse or rotate axes, or work on triangles and diagonals."""

import torch
from torch import Tensor

from ..translate import Numbers, Old, Size, fitted, folds, translates


@translates("flip", "reverse", Old("flip", axis=["axis", "dims"]), Old("reverse"))
def flip(x: Tensor, axis: list[Size]) -> Tensor:
    return x.flip(axis)


@folds("flip")
def _flip_numbers(x: Numbers, axis: list[int]) -> Numbers | None:
    return Numbers(x.items[::-1], x.dtype, x.ndim) if axis in ([0], [-1]) else None


@translates("roll", Old("roll", shifts=["ShiftsTensor", "shifts"], axis=["axis", "dims"]))
def roll(x: Tensor, shifts: list[Size], *, axis: list[int] | None) -> Tensor:
    return x.roll(shifts, axis) if axis else x.roll(shifts)


@translates("tril", Old("tril_triu", defaults={"lower": False}))
def tril(x: Tensor, *, diagonal: int = 0, lower: bool = True) -> Tensor:
    return x.tril(diagonal) if lower else x.triu(diagonal)


@translates("triu")
def triu(x: Tensor, *, diagonal: int = 0) -> Tensor:
    return x.triu(diagonal)


@translates("diag", Old("diag_v2"))
def diag(x: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    if x.ndim == 2:
        return x.diagonal(offset)
    vector = x if x.ndim else x.reshape(1)
    matrix = torch.diag(vector, offset)
    if padding_value == 0:
        return matrix
    return torch.full_like(matrix, fitted(padding_value, x)).diagonal_scatter(vector, offset)


@translates("diag_embed", Old("diag_embed"))
def diag_embed(input: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return torch.diag_embed(input, offset, dim1, dim2)


@translates("diagonal", Old("diagonal"))
def diagonal(input: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return input.diagonal(offset, axis1, axis2)


@translates("fill_diagonal_tensor", Old("fill_diagonal_tensor"))
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    # Paddle's function gives a vector a leading axis of size 1.
    values = y.reshape_as(x.diagonal(offset, dim1, dim2))
    return x.diagonal_scatter(values, offset, dim1, dim2)
