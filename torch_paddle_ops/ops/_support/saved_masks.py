"""Keeps a compiled reference from saving masks for its backward."""

import torch
from torch import Tensor

from ..._core.route import needs_gradient
from ..._core.torch_private import is_compiling, is_exporting


def recomputing_masks(result: Tensor, source: Tensor) -> Tensor:
    """`result`, whose compiled backward will work out its masks again from `source`.

    The compiler saves what takes the fewest bytes, which is a mask, but Inductor writes one on the
    CPU ten times as slowly as it computes the result. `checkpoint` would prevent that, but does not
    survive an export. A factor of 1 that depends on `source` does, since saving it would cost more.
    """
    if not (is_compiling() and result.is_cpu and needs_gradient(result)):
        return result
    if is_exporting() and torch.onnx.is_in_onnx_export():
        return result
    # The callers have this mask anyway, and it keeps a NaN out of the factor.
    return result * torch.where(source <= 0, source.detach(), 0.0).clamp(min=1)
