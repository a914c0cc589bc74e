"""The dtype of a call's result, from those of its operands."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from . import targets
from .kinds import TensorType
from .sizes import Size


def dtype_of_call(
    target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> torch.dtype | None:
    if target in targets.TAKING_A_DTYPE and "dtype" in kwargs:
        return _dtype_of(kwargs["dtype"])
    if target in ("to", "type_as") and len(args) == 2:
        return _dtype_of(args[1])
    if target in targets.COMPARISONS:
        return torch.bool if any(map(_is_tensor, args)) else None
    if target in targets.GIVING_DTYPES:
        return targets.GIVING_DTYPES[target]
    if target in (torch.cat, torch.stack):
        return _common_dtype(args[0]) if isinstance(args[0], list | tuple) else None
    if target is torch.where:
        return _common_dtype(args[1:])
    if target in targets.ARITHMETIC:
        return _common_dtype([*args, *kwargs.values()])
    if target in targets.DIVISIONS:
        return _if_floating(_common_dtype(args))
    if target in targets.KEEPING_THE_DTYPE or (target is getattr and args[1] == "mT"):
        return _dtype_of(args[0])
    if target in targets.KEEPING_A_FLOATING_DTYPE:
        return _if_floating(_dtype_of(args[0]))
    return None


def dtype_of_layer(module: nn.Module, weight: torch.dtype | None, x: Any) -> torch.dtype | None:
    return weight if isinstance(module, nn.Embedding) else _if_floating(_dtype_of(x))


def _dtype_of(argument: Any) -> torch.dtype | None:
    if isinstance(argument, TensorType):
        return argument.dtype
    return argument if isinstance(argument, torch.dtype) else None


def _is_tensor(argument: Any) -> bool:
    return isinstance(argument, TensorType) and argument != TensorType()


def _if_floating(dtype: torch.dtype | None) -> torch.dtype | None:
    return dtype if dtype is not None and dtype.is_floating_point else None


def _common_dtype(operands: Sequence[Any]) -> torch.dtype | None:
    """Paddle casts before it mixes dtypes, so nothing is proved where torch would promote."""
    dtypes = {each.dtype for each in operands if isinstance(each, TensorType)}
    if len(dtypes) != 1:
        return None
    (dtype,) = dtypes
    if any(isinstance(each, float) for each in operands):
        return _if_floating(dtype)
    has_integer = any(isinstance(each, int | Size) for each in operands)
    return None if has_integer and dtype == torch.bool else dtype
