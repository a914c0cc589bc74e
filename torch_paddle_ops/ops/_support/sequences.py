"""The arguments that viterbi_decode and crf_loss share."""

import functools

import torch
from torch import Tensor

from . import checks as check
from . import options as option
from .sizes import has_shape
from .values import require_of_each

MAX_TAGS = 4096  # Sequences::kMaxTags


def check_sequences(
    op: str,
    potentials: Tensor,
    transitions: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool,
    start: Tensor | None,
    stop: Tensor | None,
) -> None:
    check.floating(op, "potentials", potentials)
    if potentials.dim() != 3:
        raise ValueError(
            f"{op}: potentials should have shape (batch, steps, tags), but got "
            f"{tuple(potentials.shape)}"
        )
    batch, _, tags = potentials.shape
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
    check.counts(op, "lengths", lengths, batch)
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


def check_tags(op: str, tags: int, include_bos_eos_tag: bool) -> None:
    if not 0 < tags <= MAX_TAGS:
        raise ValueError(f"{op}: there should be 1 to {MAX_TAGS} tags, but there are {tags}")
    option.flag(op, "include_bos_eos_tag", include_bos_eos_tag)
    if include_bos_eos_tag and tags < 2:
        raise ValueError(f"{op}: include_bos_eos_tag should be False for a single tag")


def check_lengths(op: str, lengths: Tensor, steps: int) -> None:
    lengths = lengths.long()
    rule = f"{op}: lengths should hold numbers from 0 to the {steps} steps"
    require_of_each(lengths, (lengths >= 0) & (lengths <= steps), ValueError, rule)


def bos_and_eos(transitions: Tensor) -> tuple[Tensor, Tensor]:
    """What include_bos_eos_tag takes for `start` and `stop`."""
    return transitions[-1], transitions[-2]


def promoted_dtype(*scores: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, [t.dtype for t in scores if t is not None])
