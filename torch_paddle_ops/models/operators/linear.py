"""Products of matrices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..translate import Old, is_stored, translates


@translates("matmul", Old("matmul_v2", transpose_x="trans_x", transpose_y="trans_y"), may_give_scalar=True)
def matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    # Paddle never transposes a vector.
    left = x.mT if transpose_x and x.ndim > 1 else x
    if transpose_y and y.ndim == 2 and is_stored(y):
        return F.linear(left, y)
    return torch.matmul(left, y.mT if transpose_y and y.ndim > 1 else y)
