"""Products of matrices."""

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..translate import LayerCall, Old, is_stored, rule_for, stored_shape, translates


@translates(
    "matmul", Old("matmul_v2", transpose_x="trans_x", transpose_y="trans_y"), may_give_scalar=True
)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    # Paddle never transposes a vector.
    left = x.mT if transpose_x and x.ndim > 1 else x
    if transpose_y and y.ndim == 2 and is_stored(y):
        return F.linear(left, y)
    return torch.matmul(left, y.mT if transpose_y and y.ndim > 1 else y)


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
