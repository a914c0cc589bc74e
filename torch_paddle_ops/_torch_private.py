"""Every private name of torch that the package uses. test_private_names.py watches them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad


def is_transforming() -> bool:
    """Whether torch.func or forward mode is active, in a form that Dynamo can trace."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_exporting() -> bool:
    """The public function is always true under Dynamo in torch 2.11."""
    return torch.compiler._is_exporting_flag


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Function.apply without its slow Python wrapper, which only serves torch.func."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]
