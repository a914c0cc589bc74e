"""The best path of tags through a sequence."""

import torch
from torch import Tensor

from .._core.kernel import Kernel
from .._core.overrides import overridable
from ._support import options as option
from ._support.sequences import bos_and_eos, check_sequences, promoted_dtype


@overridable
def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
    *,
    start: Tensor | None = None,
    stop: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The best path of tags through each sequence, and its score. It has no gradient.

    A path's score is the sum of its potentials and transitions, ``start[first]`` and
    ``stop[last]``. Among equal scores the lowest tag wins.

    Args:
        potentials: (B, T, K). Nothing past a sequence's length is read.
        transition_params: (K, K), as ``[from, to]``. A score of -inf forbids a transition.
        lengths: (B,), from 0 to T, on the CPU or beside ``potentials``.
        include_bos_eos_tag: Take ``start`` from the last row of the transitions, and ``stop`` from
            the row before it.
        name: Ignored.
        start: (K,), without ``include_bos_eos_tag``. By default 0.
        stop: The same.

    Returns:
        The scores (B,), and the int64 paths (B, max(lengths)), padded with 0.

    Example:
        >>> potentials = torch.tensor([[[0.0, 3], [1, 0], [0, 2]]])
        >>> viterbi_decode(potentials, torch.eye(2), torch.tensor([3]), False)
        (tensor([7.]), tensor([[1, 1, 1]]))
    """
    op = "viterbi_decode"
    if name is not None:
        option.unused_name(op, name)
    check_sequences(op, potentials, transition_params, lengths, include_bos_eos_tag, start, stop)
    if include_bos_eos_tag:
        start, stop = bos_and_eos(transition_params)
    start = None if start is None else start.detach()
    stop = None if stop is None else stop.detach()
    return _kernel(potentials.detach(), transition_params.detach(), start, stop, lengths)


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


_kernel = Kernel("viterbi_decode", _fake)
