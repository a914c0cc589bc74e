"""Products of matrices."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..runtime import linear
from ..translate import (
    LayerCall,
    Old,
    UnsupportedError,
    call,
    is_stored,
    rule_for,
    stored_shape,
    translates,
)
from ._elementwise import in_dtype_of
from .reductions import same_dtype

_FIRST_AXIS_OF_3 = 9  # what `cross` has for its axis if none was given


@translates(
    "matmul", Old("matmul_v2", transpose_x="trans_x", transpose_y="trans_y"), may_give_scalar=True
)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    # Paddle never transposes a vector.
    left = x.mT if transpose_x and x.ndim > 1 else x
    if transpose_y and y.ndim == 2 and is_stored(y):
        return F.linear(left, y)
    return torch.matmul(left, y.mT if transpose_y and y.ndim > 1 else y)


@translates(
    Old("matmul", transpose_x="transpose_X", transpose_y="transpose_Y"), may_give_scalar=True
)
def old_matmul(
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Tensor:
    if (transpose_x and x.ndim == 1) or (transpose_y and y.ndim == 1):
        raise UnsupportedError("a transposed vector")
    product = matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    return product if alpha == 1 else product * alpha


@translates("matmul_with_flatten", Old("mul"))
def matmul_with_flatten(
    x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    """Each attribute counts the leading axes that make up the rows of its operand."""
    rows = x if x.ndim == x_num_col_dims + 1 else x.flatten(x_num_col_dims)
    if y.ndim == 2:
        return torch.matmul(rows, y)
    matrix = y.flatten(y_num_col_dims).flatten(0, -2)
    return torch.matmul(rows, matrix).unflatten(-1, y.shape[y_num_col_dims:])


@translates("linear_v2")
def linear_v2(
    input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False
) -> Tensor:
    return matmul(input, weight, transpose_y=transpose_weight) + bias


@rule_for(torch.matmul)
def _matmul_as_layer(x: fx.Node, weight: fx.Node) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 2:
        return None
    options = {"in_features": shape[0], "out_features": shape[1]}
    return LayerCall(nn.Linear, options, (x,), {"weight": weight}, -1, transposes_weight=True)


@rule_for(F.linear)
def _linear_as_layer(x: fx.Node, weight: fx.Node) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 2:
        return None
    options = {"in_features": shape[1], "out_features": shape[0]}
    return LayerCall(nn.Linear, options, (x,), {"weight": weight}, bias_axis=-1)


@translates("bmm", Old("bmm"))
def bmm(x: Tensor, y: Tensor) -> Tensor:
    return torch.bmm(x, y)


@translates("mv", Old("mv"))
def mv(x: Tensor, vec: Tensor) -> Tensor:
    return torch.mv(x, in_dtype_of(x, vec))


@translates("dot", Old("dot"), may_give_scalar=True)
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Two matrices give the product of each pair of rows."""
    return (x * y).sum(-1, **same_dtype(x))


@translates("addmm", Old("addmm", beta="Beta", alpha="Alpha"))
def addmm(input: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    return torch.addmm(input, x, y, beta=beta, alpha=alpha)


@translates("baddbmm")
def baddbmm(
    input: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0
) -> Tensor:
    return torch.baddbmm(input, x, y, beta=beta, alpha=alpha)


@translates("multi_dot", Old("multi_dot"), may_give_scalar=True)
def multi_dot(x: list[Tensor]) -> Tensor:
    return call(torch.linalg.multi_dot, [x[0], *(in_dtype_of(x[0], each) for each in x[1:])])


@translates("einsum", Old("einsum", x="Operands"), may_give_scalar=True)
def einsum(x: list[Tensor], *, equation: str) -> Tensor:
    return call(torch.einsum, equation, *x)


@translates("bilinear", Old("bilinear_tensor_product"))
def bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, y = in_dtype_of(weight, x), in_dtype_of(weight, y)
    return call(F.bilinear, x, y, weight, None if bias is None else bias.flatten())


@translates("kron", Old("kron"))
def kron(x: Tensor, y: Tensor) -> Tensor:
    # torch's fails on some pairs of strides.
    return torch.kron(x.contiguous(), y.contiguous())


@translates("cross", Old("cross", axis="dim"))
def cross(x: Tensor, y: Tensor, *, axis: int = _FIRST_AXIS_OF_3) -> Tensor:
    dim = call(linear.first_dim_of_size, x, 3) if axis == _FIRST_AXIS_OF_3 else axis
    return call(torch.linalg.cross, x, in_dtype_of(x, y), dim=dim)
