"""Checks that ranks were given the same call, before a collective whose size depends on that.

Ranks that enter one collective with different sizes may abort, hang or get wrong numbers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .dtypes import FLOATING_DTYPES
from .options import as_vector
from .values import require

_PRIME = 2**31 - 1


class Call(NamedTuple):
    """A call as whole numbers, each an int or a 0-d tensor. All but the first must agree."""

    shard_size: Any = 0
    is_valid: Any = False
    dtype: Any = 0
    rows: Any = 0
    shape: Any = 0
    ignore_index: Any = 0
    reduction: Any = 0
    label_smoothing: Any = 0
    other_options: Any = 0


# How a message names each field after is_valid.
_SUBJECTS = (
    "dtype of input",
    "number of rows",
    "shape of input",
    "ignore_index",
    "reduction",
    "label_smoothing",
    "class axis, kind of label, use_softmax, and use of weight and prior_dist",
)


def dtype_code(dtype: torch.dtype) -> int:
    return FLOATING_DTYPES.index(dtype)


def fingerprint(numbers: Sequence[int]) -> int:
    """One number that all but surely differs for different lists."""
    code = 1
    for number in numbers:
        code = (code * 1_000_003 + number) % _PRIME
    return code


def fraction_code(fraction: Any) -> Any:
    """A number from 0 to 1, to the precision of a float64."""
    scaled = fraction * 2.0**53
    return scaled.long() if isinstance(scaled, Tensor) else int(scaled)


def all_gather(tensor: Tensor, group: Any) -> Tensor:
    """Every rank's tensor, joined along dimension 0."""
    everyone = [tensor.new_empty(tensor.shape) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, tensor.contiguous(), group)
    return torch.cat(everyone)


def gather_calls(call: Call, groups: Sequence[Any], device: torch.device) -> Tensor:
    """A row for each rank. It stays on the device."""
    calls = as_vector(call, torch.int64, device).unsqueeze(0)
    for group in groups:
        calls = all_gather(calls, group)
    return calls


def require_agreement(op: str, calls: Tensor) -> None:
    """Raises on every rank, or on none."""
    differs = (calls != calls[:1]).any(0)[1:]

    def details() -> str:
        if differs[0]:
            refused = (calls[:, 1] == 0).nonzero().flatten().tolist()
            return f", but those of ranks {refused} of the group are invalid; see their errors"
        subject = _SUBJECTS[int(differs[1:].byte().argmax())]
        return f", but they do not have the same {subject}"

    require(~differs, ValueError, f"{op}: the arguments of all ranks should agree", details)
