"""The complex dtype that goes with a module's real one."""

import torch
from torch import Tensor


def complex_dtype_for(real: Tensor) -> torch.dtype:
    """torch has no complex bfloat16, and few kernels for complex float16."""
    return torch.complex128 if real.dtype == torch.float64 else torch.complex64
