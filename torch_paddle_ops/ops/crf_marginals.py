"""The probability of each tag at each step, under a linear-chain CRF."""

import torch
from torch import Tensor

from .._core.kernel import Kernel
from .._core.overrides import overridable
from .._core.route import Route
from ._support.forward_algorithm import forward_algorithm, widened_scores
from ._support.loss import autocast_widens, loss_dtype
from ._support.sequences import (
    bos_and_eos,
    check_extent_values,
    check_sequences,
    for_crf_kernel,
    has_bad_length,
    promoted_dtype,
    steps_in,
)


@overridable
def crf_marginals(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor | None,
    include_bos_eos_tag: bool = True,
    *,
    start: Tensor | None = None,
    stop: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Each tag's probability at each step, over all paths. It has no gradient.

    The arguments are those of ``viterbi_decode``.

    Returns:
        (B, T, K). It is 0 where there is no step, and in a sequence whose paths are all forbidden.

    Example:
        >>> potentials = torch.tensor([[[1.0, 3], [1, 1]]]).log()
        >>> crf_marginals(potentials, torch.zeros(2, 2), torch.tensor([1]))
        tensor([[[0.2500, 0.7500],
                 [0.0000, 0.0000]]])
    """
    scores = (potentials, transition_params, start, stop)
    extent = check_sequences("crf_marginals", *scores, lengths, mask, include_bos_eos_tag)
    if include_bos_eos_tag:
        scores = (potentials, transition_params, *bos_and_eos(transition_params))
    detached = [None if tensor is None else tensor.detach() for tensor in scores]
    return _route(*detached, for_crf_kernel(extent, potentials), autocast_widens(potentials))


def crf_marginals_reference(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    widen: bool,
) -> Tensor:
    dtype = loss_dtype(promoted_dtype(potentials, transitions, start, stop), widen)
    if potentials.shape[1] == 0:
        return torch.zeros_like(potentials, dtype=dtype)
    potentials, transitions, start, stop = widened_scores(potentials, transitions, start, stop)
    is_step = steps_in(extent, potentials)
    potentials = torch.where(is_step[..., None], potentials, 0.0)
    alpha, _ = forward_algorithm(potentials, transitions, start, is_step)
    # What follows a step is what leads to it in the reversed sequence.
    _, beta = forward_algorithm(potentials.flip(1), transitions.t(), stop, is_step.flip(1))
    scores = alpha + beta.flip(1)
    has_path = (scores != -torch.inf).any(2) & is_step
    marginals = torch.where(has_path[..., None], scores.softmax(2), 0.0)
    is_invalid = has_bad_length(extent, potentials)
    return torch.where(is_invalid[:, None, None], torch.nan, marginals).to(dtype).contiguous()


def _check_values(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    widen: bool,
) -> None:
    check_extent_values("crf_marginals", extent, potentials.shape[1])


def _fake(
    potentials: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    stop: Tensor | None,
    extent: Tensor,
    widen: bool,
) -> Tensor:
    dtype = loss_dtype(promoted_dtype(potentials, transitions, start, stop), widen)
    return potentials.new_empty(potentials.shape, dtype=dtype)


_route = Route(
    Kernel("crf_marginals", _fake),
    None,
    crf_marginals_reference,
    check_values=_check_values,
    compiles_to_kernel={"cpu": 0, "cuda": 0},
)
