"""The arguments that Viterbi decoding and the CRF share.

An *extent* says where the steps of a batch are. It is either the lengths or a bool mask.
"""

import functools

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.route import runs_plainly
from . import checks as check
from . import options as option
from .dtensor import arange_like
from .sizes import has_shape
from .values import require_of_each

MAX_TAGS = 4096  # Sequences::kMaxTags


def check_sequences(
    op: str,
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor | None,
    mask: Tensor | None,
    include_bos_eos_tag: bool,
) -> Tensor:
    """Returns the extent."""
    check.floating(op, "potentials", potentials)
    if potentials.dim() != 3:
        raise ValueError(
            f"{op}: potentials should have shape (batch, steps, tags), but got "
            f"{tuple(potentials.shape)}"
        )
    tags = potentials.shape[2]
    check_tags(op, tags, include_bos_eos_tag)
    check.floating(op, "transition_params", transitions)
    if not has_shape(transitions, (tags, tags)):
        advice = ""
        if has_shape(transitions, (tags + 2, tags)):
            advice = (
                "; for fluid's matrix w, pass w[2:], include_bos_eos_tag=False, start=w[0] "
                "and stop=w[1]"
            )
        raise ValueError(
            f"{op}: transition_params should have shape ({tags}, {tags}) for {tags} tags, but got "
            f"{tuple(transitions.shape)}{advice}"
        )
    for name, scores in (("start", start), ("stop", stop)):
        if scores is None:
            continue
        check.floating(op, name, scores)
        if include_bos_eos_tag:
            raise ValueError(f"{op}: {name} should come with include_bos_eos_tag=False")
        if not has_shape(scores, (tags,)):
            raise ValueError(
                f"{op}: {name} should have shape ({tags},), but got {tuple(scores.shape)}"
            )
    if mask is not None and lengths is None:
        return _checked_mask(op, mask, potentials)
    if mask is not None or lengths is None:
        given = "neither" if mask is None else "both"
        raise ValueError(f"{op}: one of lengths and mask should be given, but got {given}")
    advice = "; a mask goes to mask=, with None for lengths"
    check.counts(op, "lengths", lengths, potentials.shape[0], advice_for_matrix=advice)
    return lengths


def _checked_mask(op: str, mask: Tensor, potentials: Tensor) -> Tensor:
    """As bools, beside the potentials."""
    mask = check.real(op, "mask", mask).detach()
    if not has_shape(mask, potentials.shape[:2]):
        raise ValueError(
            f"{op}: mask should have shape {tuple(potentials.shape[:2])}, an entry for each step, "
            f"but got {tuple(mask.shape)}"
        )
    is_step = mask.bool()
    # An additive mask, of 0 and -inf, would otherwise mean its opposite.
    if mask.dtype != torch.bool and runs_plainly(mask):
        is_valid = mask == is_step.to(mask.dtype)
        require_of_each(mask, is_valid, ValueError, f"{op}: mask should hold 0 or 1")
    return is_step.to(potentials.device)


def check_tags(op: str, tags: int, include_bos_eos_tag: bool) -> None:
    if not 0 < tags <= MAX_TAGS:
        raise ValueError(f"{op}: there should be 1 to {MAX_TAGS} tags, but there are {tags}")
    option.flag(op, "include_bos_eos_tag", include_bos_eos_tag)
    if include_bos_eos_tag and tags < 2:
        raise ValueError(f"{op}: include_bos_eos_tag should be False for a single tag")


def check_extent_values(op: str, extent: Tensor, steps: int) -> None:
    if is_mask(extent):
        return
    lengths = extent.long()
    rule = f"{op}: lengths should hold numbers from 0 to the {steps} steps"
    require_of_each(lengths, (lengths >= 0) & (lengths <= steps), ValueError, rule)


def is_mask(extent: Tensor) -> bool:
    return extent.dtype == torch.bool


def for_crf_kernel(extent: Tensor, potentials: Tensor) -> Tensor:
    """A compiled call moves the lengths, since a CUDA graph cannot hold the kernel's own copy."""
    return extent.to(potentials.device) if is_dynamo_compiling() else extent


def steps_in(extent: Tensor, potentials: Tensor) -> Tensor:
    """The extent as a mask."""
    if is_mask(extent):
        return extent
    lengths = extent.to(potentials.device, torch.int64)
    return arange_like(potentials, potentials.shape[1]) < lengths[:, None]


def has_bad_length(extent: Tensor, potentials: Tensor) -> Tensor:
    """For each sequence."""
    lengths = extent.sum(1) if is_mask(extent) else extent.to(potentials.device, torch.int64)
    return (lengths < 0) | (lengths > potentials.shape[1])


def bos_and_eos(transitions: Tensor) -> tuple[Tensor, Tensor]:
    """What include_bos_eos_tag takes for `start` and `stop`."""
    return transitions[-1], transitions[-2]


def promoted_dtype(*scores: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, [t.dtype for t in scores if t is not None])
