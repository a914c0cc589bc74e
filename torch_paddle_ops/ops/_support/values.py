"""Checks of the values in a tensor, for the calls in which no kernel makes them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._core.route import can_read_values
from ..._core.torch_private import assert_on_device


def require(
    condition: Tensor, error: type[Exception], rule: str, details: Callable[[], str]
) -> None:
    """Raises unless every element is true. On a GPU it asserts instead, and so never waits."""
    if condition.is_cuda or not can_read_values(condition):
        assert_on_device(condition.all(), rule)
    elif not condition.all():
        raise error(rule + details())


def require_of_each(values: Tensor, is_valid: Tensor, error: type[Exception], rule: str) -> None:
    """The same, with the first invalid value in the message."""
    require(is_valid, error, rule, lambda: f", but got {first_invalid(values, is_valid)}")


def nan_unless(is_valid: Tensor, values: Tensor, error: type[Exception], rule: str) -> Tensor:
    """For an operator without a kernel: it raises in an eager call, and else gives NaN.

    The result is 0 for each valid value, and is to be added to what that value leads to.
    """
    if can_read_values(values):
        require_of_each(values, is_valid, error, rule)
    return torch.where(is_valid, 0.0, torch.nan)


def first_invalid(values: Tensor, is_valid: Tensor) -> str:
    """Written as the kernels write it: a whole number has no decimal point."""
    value = values.flatten()[is_valid.flatten().byte().argmin()].item()
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")
