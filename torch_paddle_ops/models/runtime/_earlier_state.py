"""Brings the state dict of an optimised model in format 3 to today's keys."""

import re
from typing import Any

import torch
from torch import nn

from ..._core.warning import warn


def leave_format_3(model: nn.Module, state_dict: dict[str, Any], prefix: str) -> None:
    own = model.state_dict(prefix=prefix)

    # It had a copy of a shared layer for each call, named as in linear_0_17.weight.
    for key in [key for key in state_dict if key.startswith(prefix) and key not in own]:
        first = re.sub(r"_\d+(\.\w+)$", r"\1", key)
        if first in own and first in state_dict and torch.equal(state_dict[key], state_dict[first]):
            del state_dict[key]

    # It had weights of one element in its code, and not in its state dict.
    numbers = [
        key for key, each in own.items() if key.endswith(".coefficients") or each.numel() == 1
    ]
    missing = own.keys() - state_dict.keys()
    has_all_the_rest = len(missing) < len(own) and missing <= set(numbers)
    if missing and has_all_the_rest:
        warn(
            "load_state_dict: this state dict comes from an earlier optimize_for_inference, and "
            f"lacks the weights of one element, such as {min(missing)!r}. The model keeps its own, "
            "which is right only if it was optimised from the same weights"
        )
        state_dict |= {key: own[key] for key in missing}
