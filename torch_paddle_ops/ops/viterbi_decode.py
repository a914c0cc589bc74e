"""The best path of tags through a sequence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._core.frozen import FrozenRoute
from .._core.overrides import overridable
from .._core.torch_private import assume, is_exporting, scan
from ._support import options as option
from ._support.dtypes import compute_dtype
from ._support.sequences import (
    bos_and_eos,
    check_extent_values,
    check_sequences,
    is_mask,
    promoted_dtype,
)

# The reference adds transitions from this many tags at a time, and so never holds (B, K, K) sums.
_SOURCES_IN_BLOCK = 32

# From the state and one slice of each input, to the next state and one slice of the output.
_Step = Callable[[Tensor, tuple[Tensor, ...]], tuple[Tensor, Tensor]]
_Loop = Callable[[_Step, Tensor, tuple[Tensor, ...]], tuple[Tensor, Tensor]]


@overridable
def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor | None,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
    *,
    start: Tensor | None = None,
    stop: Tensor | None = None,
    mask: Tensor | None = None,
    padding_value: int = 0,
) -> tuple[Tensor, Tensor]:
    """The best path of tags through each sequence, and its score. It has no gradient.

    A path's score is the sum of its potentials and transitions, ``start[first]`` and
    ``stop[last]``. Among equal scores the lowest tag wins.

    Args:
        potentials: (B, T, K). Nothing past a sequence's length is read.
        transition_params: (K, K), as ``[from, to]``. A score of -inf forbids a transition.
        lengths: (B,), from 0 to T, on the CPU or beside ``potentials``. None with a mask.
        include_bos_eos_tag: Take ``start`` from the last row of the transitions, and ``stop`` from
            the row before it.
        name: Ignored.
        start: (K,), without ``include_bos_eos_tag``. By default 0.
        stop: The same.
        mask: (B, T), in place of ``lengths``. A false step is skipped, wherever it is.
        padding_value: What a path holds where there is no step.

    Returns:
        The scores (B,), and the int64 paths (B, max(lengths)). With a mask the paths are (B, T),
        with each tag at its own step.

    Example:
        >>> potentials = torch.tensor([[[0.0, 3], [1, 0], [0, 2]]])
        >>> viterbi_decode(potentials, torch.eye(2), torch.tensor([3]), False)
        (tensor([7.]), tensor([[1, 1, 1]]))
    """
    op = "viterbi_decode"
    if name is not None:
        option.unused_name(op, name)
    extent = check_sequences(
        op, potentials, transition_params, start, stop, lengths, mask, include_bos_eos_tag
    )
    padding_value = option.int64(op, "padding_value", padding_value)
    if include_bos_eos_tag:
        start, stop = bos_and_eos(transition_params)
    start = None if start is None else start.detach()
    stop = None if stop is None else stop.detach()
    model = (transition_params.detach(), start, stop)
    if is_mask(extent):
        return _decode_true_steps(potentials.detach(), model, extent, padding_value)
    scores, paths = _route(potentials.detach(), *model, extent)
    if padding_value != 0:
        steps = torch.arange(paths.shape[1], device=paths.device)
        is_step = steps < extent.to(paths.device, torch.int64)[:, None]
        paths = torch.where(is_step, paths, padding_value)
    return scores, paths


def _decode_true_steps(
    potentials: Tensor, model: tuple[Tensor | None, ...], mask: Tensor, padding_value: int
) -> tuple[Tensor, Tensor]:
    """Moves each sequence's steps to the front, since the kernel's frozen schema takes lengths."""
    counts = mask.long()
    lengths = counts.sum(1)
    steps_before = counts.cumsum(1) - counts
    steps = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
    places = torch.where(mask, steps_before, lengths[:, None] + steps - steps_before)
    order = torch.zeros_like(places).scatter(1, places, steps)
    joined = potentials.gather(1, order[..., None].expand_as(potentials))
    scores, paths = _route(joined, *model, lengths)
    # No index reaches past the extra column.
    tags = torch.nn.functional.pad(paths, (0, 1)).gather(1, steps_before)
    return scores, torch.where(mask, tags, padding_value)


def viterbi_decode_reference(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor,
) -> tuple[Tensor, Tensor]:
    """It adds in the kernels' order, so scores and ties are the same to the last bit.

    A length out of range, which only an eager call can refuse, gives a NaN score and no path.
    """
    dtype = promoted_dtype(potentials, transitions, start, stop)
    _, steps, tags = potentials.shape
    lengths = lengths.long()
    is_invalid = (lengths < 0) | (lengths > steps)
    lengths = torch.where(is_invalid, 0, lengths)
    longest = _longest(lengths)
    lengths, is_invalid = lengths.to(potentials.device), is_invalid.to(potentials.device)

    loop = scan if is_exporting() else _scan_in_python
    if not is_exporting():
        potentials = potentials[:, :longest]
    # The extra step keeps the loops from being empty, which scan refuses.
    potentials = torch.nn.functional.pad(potentials.to(compute_dtype(dtype)), (0, 0, 0, 1))
    transitions = transitions.to(potentials.dtype)
    start = potentials.new_zeros(tags) if start is None else start.to(potentials.dtype)
    stop = potentials.new_zeros(tags) if stop is None else stop.to(potentials.dtype)

    # From here on, steps are the first dimension. What lies past a length is computed and dropped.
    step_numbers = torch.arange(potentials.shape[1], device=potentials.device)[:, None]
    in_sequence = step_numbers < lengths
    is_last = step_numbers == lengths - 1
    best = _forward_pass(loop, potentials.transpose(0, 1), transitions, start)
    paths = torch.where(in_sequence, _trace_back(loop, best, transitions, stop, is_last), 0)
    paths = paths.t().index_select(1, torch.arange(longest, device=paths.device))

    last_best = torch.where(is_last[..., None], best, -torch.inf).amax(0)
    scores = _max_ignoring_nan(last_best + stop)
    saw_nan = (best.isnan().any(2) & in_sequence).any(0) | stop.isnan().any()
    saw_nan = saw_nan | (transitions.isnan().any() & (lengths > 1))
    scores = torch.where(lengths > 0, torch.where(saw_nan, torch.nan, scores), 0.0)
    return torch.where(is_invalid, torch.nan, scores).to(dtype), paths


def _longest(lengths: Tensor) -> Any:
    """An int, or what stands for one under export. It is 0 for an empty batch."""
    longest = torch.cat([lengths, lengths.new_zeros(1)]).max().item()
    if is_exporting():
        assume(longest >= 0)
    return longest


def _forward_pass(loop: _Loop, potentials: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    """For each step, sequence and tag, the score of the best partial path that ends there."""

    def step(incoming: Tensor, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        (potential,) = inputs
        best = incoming + potential
        return _best_incoming(best, transitions), best

    _, best = loop(step, start.repeat(potentials.shape[1], 1), (potentials,))
    return best


def _best_incoming(best: Tensor, transitions: Tensor) -> Tensor:
    """For each sequence b and tag j, the largest best[b, i] + transitions[i, j]."""
    if not _is_fixed(transitions.shape[0]):
        return _best_incoming_for_any_tags(best, transitions)
    blocks = zip(
        best.split(_SOURCES_IN_BLOCK, 1), transitions.split(_SOURCES_IN_BLOCK), strict=True
    )
    incoming = torch.full_like(best, -torch.inf)
    for sources, rows in blocks:
        incoming = torch.maximum(incoming, _max_ignoring_nan(sources[..., None] + rows))
    return incoming


def _best_incoming_for_any_tags(best: Tensor, transitions: Tensor) -> Tensor:
    """The same, for a graph in which the number of tags, and so of blocks, may change."""
    # A tensor, since a strict export cannot be saved if its inner loop reads a size.
    last_tag = best.new_full((), transitions.shape[0] - 1, dtype=torch.int64)

    def tags_remain(block: Tensor, incoming: Tensor) -> Tensor:
        return block[0] <= last_tag

    def add_block(block: Tensor, incoming: Tensor) -> tuple[Tensor, Tensor]:
        sources = torch.minimum(block, last_tag)  # a repeat changes no maximum
        sums = best.index_select(1, sources)[..., None] + transitions.index_select(0, sources)
        return block + _SOURCES_IN_BLOCK, torch.maximum(incoming, _max_ignoring_nan(sums))

    first_block = torch.arange(_SOURCES_IN_BLOCK, device=best.device)
    unreached = best.new_full(best.shape, -torch.inf)
    _, incoming = torch.while_loop(tags_remain, add_block, (first_block, unreached))
    return incoming


def _is_fixed(size: int) -> bool:
    if not is_dynamo_compiling():  # which traces every step of a scan
        return True
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import

    return has_static_value(size)


def _trace_back(
    loop: _Loop, best: Tensor, transitions: Tensor, stop: Tensor, is_last: Tensor
) -> Tensor:
    """The tag of each step and sequence. Like the CPU's kernel, it needs no back pointers."""
    # Row j holds what each tag adds by going on to tag j. The last row is for stopping.
    outgoing = torch.cat([transitions.t(), stop[None]])

    def step(next_tag: Tensor, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        best_of_step, stops = inputs
        sums = best_of_step + outgoing[torch.where(stops, -1, next_tag)]
        is_largest = sums == _max_ignoring_nan(sums)[:, None]
        tag = is_largest.int().argmax(1)  # the first of them
        return tag, tag.clone()  # scan refuses outputs that share memory

    any_tag = best.new_zeros(best.shape[1], dtype=torch.int64)
    _, backwards = loop(step, any_tag, (best.flip(0), is_last.flip(0)))
    return backwards.flip(0)


def _max_ignoring_nan(sums: Tensor) -> Tensor:
    """Over dimension 1. So -inf forbids a transition even after a score of inf."""
    if is_exporting():  # in ONNX, nan_to_num would take three passes
        return torch.where(sums.isnan(), -torch.inf, sums).amax(1)
    return sums.nan_to_num(nan=-torch.inf, posinf=torch.inf, neginf=-torch.inf).amax(1)


def _scan_in_python(
    step: _Step, state: Tensor, inputs: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """What torch's scan does. That one would start the compiler in an eager call."""
    outputs = []
    for slices in zip(*(tensor.unbind() for tensor in inputs), strict=True):
        state, output = step(state, slices)
        outputs.append(output)
    return state, torch.stack(outputs)


def _check_values(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor,
) -> None:
    check_extent_values("viterbi_decode", lengths, potentials.shape[1])


def _fake(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    lengths: Tensor,
) -> tuple[Tensor, Tensor]:
    batch = potentials.shape[0]
    longest = torch.library.get_ctx().new_dynamic_size()
    return (
        potentials.new_empty((batch,), dtype=promoted_dtype(potentials, transitions, start, stop)),
        potentials.new_empty((batch, longest), dtype=torch.int64),
    )


_route = FrozenRoute(
    "viterbi_decode(Tensor potentials, Tensor transitions, Tensor? start, Tensor? stop, "
    "Tensor lengths) -> (Tensor, Tensor)",
    _fake,
    viterbi_decode_reference,
    check_values=_check_values,
)
