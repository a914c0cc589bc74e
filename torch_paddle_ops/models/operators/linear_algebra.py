"""Norms of vectors, and functions of matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..translate import Old, Size, call, translates
from ._complex import narrowed, widened
from .reductions import old_reduction, over, same_dtype


# Only Paddle's gradient reads the epsilon, to avoid the 0 / 0 that torch also avoids.
@translates("p_norm", Old("p_norm"), ignores=["epsilon"], may_give_scalar=True)
def p_norm(
    x: Tensor, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Tensor:
    return call(torch.linalg.vector_norm, x, porder, **over(x, [axis], keepdim, asvector))


@translates("frobenius_norm", old_reduction("frobenius_norm"), may_give_scalar=True)
def frobenius_norm(
    x: Tensor, axis: list[Size], *, keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    return call(torch.linalg.vector_norm, x, **over(x, axis, keep_dim, reduce_all))


@translates("norm", Old("norm", outputs=["Out", "Norm"]))
def normalize(x: Tensor, *, axis: int, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    norm = (x.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return x / norm, norm


@translates("l1_norm", Old("l1_norm"), may_give_scalar=True)
def l1_norm(x: Tensor) -> Tensor:
    return x.abs().sum()


@translates("squared_l2_norm", Old("squared_l2_norm"), may_give_scalar=True)
def squared_l2_norm(x: Tensor) -> Tensor:
    return x.square().sum()


@translates("dist", Old("dist"), may_give_scalar=True)
def dist(x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    return torch.dist(x, y, p)


@translates("clip_by_norm", Old("clip_by_norm"))
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    return x * (max_norm / call(torch.linalg.vector_norm, x).clamp(min=max_norm))


@translates("trace", Old("trace", x="Input"), may_give_scalar=True)
def trace(x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return x.diagonal(offset, axis1, axis2).sum(-1, **same_dtype(x))


def _factorizing(function: Callable[..., Tensor], *matrices: Tensor, **options: Any) -> Tensor:
    """torch factorizes no matrix in half precision, which the module may be sent to."""
    return call(function, *map(widened, matrices), **options).type_as(matrices[0])


@translates("inverse", Old("inverse", x="Input", outputs=["Output"]))
def inverse(x: Tensor) -> Tensor:
    return _factorizing(torch.linalg.inv, x)


@translates("det", Old("determinant", x="Input"), may_give_scalar=True)
def det(x: Tensor) -> Tensor:
    return _factorizing(torch.linalg.det, x)


@translates("slogdet_v2")
def sign_and_log_of_det(x: Tensor) -> tuple[Tensor, Tensor]:
    found: Any = call(torch.linalg.slogdet, widened(x))
    return found[0].type_as(x), found[1].type_as(x)


@translates("slogdet", Old("slogdeterminant", x="Input"))
def slogdet(x: Tensor) -> Tensor:
    return torch.stack(sign_and_log_of_det(x))


@translates("matrix_power", Old("matrix_power"))
def matrix_power(x: Tensor, *, n: int) -> Tensor:
    return _factorizing(torch.linalg.matrix_power, x, n=n)


@translates("cholesky", Old("cholesky"))
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    return _factorizing(torch.linalg.cholesky, x, upper=upper)


@translates("solve", Old("solve"))
def solve(x: Tensor, y: Tensor) -> Tensor:
    return _factorizing(torch.linalg.solve, x, y)


@translates("triangular_solve", Old("triangular_solve"))
def triangular_solve(
    x: Tensor,
    y: Tensor,
    *,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Tensor:
    if transpose:
        x, upper = x.mT, not upper
    return _factorizing(
        torch.linalg.solve_triangular, x, y, upper=upper, unitriangular=unitriangular
    )


@translates("svd", Old("svd", outputs=["U", "S", "VH"]))
def svd(x: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """The sign of each pair of singular vectors is the solver's choice, here as in Paddle."""
    found: Any = call(torch.linalg.svd, widened(x), full_matrices=full_matrices)
    return found[0].type_as(x), narrowed(found[1], x), found[2].type_as(x)
