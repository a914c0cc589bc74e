"""The dtypes that operators compute in and return."""

import torch
from torch import Tensor

HALF_DTYPES = (torch.float16, torch.bfloat16)
FLOATING_DTYPES = (torch.float32, torch.float64, *HALF_DTYPES)
_SIGNED = (torch.int64, torch.int32, torch.int16, torch.int8)
_UNSIGNED = (torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
REAL_DTYPES = frozenset(FLOATING_DTYPES + _SIGNED + _UNSIGNED)  # what the kernels read


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half types are computed in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def result_dtype(x: Tensor, y: Tensor) -> torch.dtype:
    """torch.result_type for real tensors of which one is floating, in a form Dynamo can trace."""
    # A floating tensor outranks an integer one, and then one with dimensions outranks a 0-d one.
    x_priority = (x.is_floating_point(), x.dim() > 0)
    y_priority = (y.is_floating_point(), y.dim() > 0)
    if x_priority == y_priority:
        return torch.promote_types(x.dtype, y.dtype)
    return x.dtype if x_priority > y_priority else y.dtype


def common_dtype(first: Tensor, *others: Tensor | None) -> torch.dtype:
    """What floating tensors promote to. None stands for a tensor that was left out."""
    dtype = first.dtype
    for tensor in others:
        if tensor is not None:
            dtype = torch.promote_types(dtype, tensor.dtype)
    return dtype
