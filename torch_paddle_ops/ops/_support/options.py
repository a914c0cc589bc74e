"""Checks of options, which come as Python numbers, NumPy scalars or 0-d tensors.

As in checks.py, `op` is the public function and `name` its parameter, both for messages.
"""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.route import can_read_values
from ..._core.torch_private import assert_on_device
from ..._core.warning import warn

# A float option. It stays a 0-d float64 tensor where its value cannot be read, as under
# torch.compile, so code must not branch on one.
Number = Any


def unused_name(op: str, name: Any, option: str = "", values: Sequence[str] = ()) -> None:
    """Warns about a `name` that was probably meant for `option`, which takes `values`."""
    if not isinstance(name, str):
        kind = type(name).__name__
        warn(f"{op}: name is ignored, but got a {kind}; pass the option that you meant by keyword")
    elif name in values:
        warn(f"{op}: name is ignored, but got {name!r}; pass {option}={name!r} if you meant that")


def is_numpy_scalar(value: Any) -> bool:
    """Also true of a 0-d array, which is how Dynamo shows a NumPy scalar."""
    return type(value).__module__ == "numpy" and hasattr(value, "ndim") and value.ndim == 0


def _as_scalar_tensor(op: str, name: str, value: Any) -> Tensor | None:
    """The tensor of a 0-d tensor or a NumPy number, and None for anything else."""
    if is_numpy_scalar(value):
        if not is_dynamo_compiling() and value.dtype.kind not in "iuf":
            return None
        value = torch.as_tensor(value, device="cpu")
    if not isinstance(value, Tensor):
        return None
    if value.dim() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(
            f"{op}: {name} should be one real number, but got a {value.dtype} tensor of shape "
            f"{tuple(value.shape)}"
        )
    if value.requires_grad:
        raise TypeError(
            f"{op}: {name} should not require a gradient, since it gets none; pass {name}.detach()"
        )
    return value


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, torch.SymInt | numbers.Integral) and not isinstance(value, bool):
        return int(value)
    tensor = _as_scalar_tensor(op, name, value)
    if tensor is None or tensor.is_floating_point():
        kind = type(value).__name__ if tensor is None else tensor.dtype
        raise TypeError(f"{op}: {name} should be an int, but got {kind}")
    return operator.index(int(tensor))  # which makes it a constant under compile


def int64(op: str, name: str, value: Any) -> int:
    value = integer(op, name, value)
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{op}: {name} should fit 64 bits, but got {value}")
    return value


def positive_integer(op: str, name: str, value: Any) -> int:
    value = integer(op, name, value)
    if not 0 < value < 2**63:
        raise ValueError(f"{op}: {name} should be a positive 64-bit integer, but got {value}")
    return value


def number(
    op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> Number:
    if type(value) is not float:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            tensor = _as_scalar_tensor(op, name, value)
            if tensor is None:
                raise TypeError(f"{op}: {name} should be a number, but got {type(value).__name__}")
            if not can_read_values(tensor):
                tensor = tensor.double()
                in_range = (tensor >= low) & (tensor <= high)
                rule = f"{op}: {name} should be in [{low}, {high}]"
                return checked_in_graph(tensor, in_range, rule)
        value = float(value)
    if not low <= value <= high:
        raise ValueError(f"{op}: {name} should be in [{low}, {high}], but got {value}")
    return value


def checked_in_graph(value: Tensor, is_valid: Tensor, message: str) -> Tensor:
    """Checks an option that cannot be read. A bad one fails when compiled, and is else NaN."""
    if is_dynamo_compiling():
        assert_on_device(is_valid, message)
    return torch.where(is_valid, value, torch.nan)


def as_vector(values: Sequence[Number], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A few numbers on a device. torch.tensor would wait for a GPU."""
    one = torch.ones((), dtype=dtype, device=device)
    return torch.stack([one * value for value in values])


def flag(op: str, name: str, value: Any) -> None:
    if type(value) is bool:
        return
    if is_dynamo_compiling() and is_numpy_scalar(value):
        # Dynamo takes it for a tensor, whose value a graph cannot branch on.
        raise TypeError(
            f"{op}: under torch.compile, {name} should be a Python bool, but got a NumPy one; "
            "convert it with bool() outside the compiled function"
        )
    if isinstance(value, Tensor) or value not in (False, True):
        raise TypeError(f"{op}: {name} should be True or False, but got {value!r}")


def choice(op: str, name: str, value: Any, choices: Sequence[str]) -> int:
    """The position of `value` among `choices`."""
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{op}: {name} should be one of {choices}, but got {value!r}")
