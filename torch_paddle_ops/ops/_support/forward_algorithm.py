"""The recursion over all paths of a CRF, in plain torch, for the references."""

import torch
from torch import Tensor

from .dtypes import compute_dtype
from .sequences import promoted_dtype


def widened_scores(
    potentials: Tensor, transitions: Tensor, start: Tensor | None, stop: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """In the dtype to compute in, so that gradients are added before they are rounded."""
    dtype = compute_dtype(promoted_dtype(potentials, transitions, start, stop))
    transitions = transitions.to(dtype)
    zeros = torch.zeros_like(transitions[0])
    return (
        potentials.to(dtype),
        transitions,
        zeros if start is None else start.to(dtype),
        zeros if stop is None else stop.to(dtype),
    )


def forward_algorithm(
    potentials: Tensor, transitions: Tensor, start: Tensor, is_step: Tensor
) -> tuple[Tensor, Tensor]:
    """Two tensors like `potentials`, which must have a step, and be finite where there is none.

    `alpha` holds the log of the summed exp(score) of the partial paths that end in each tag, and
    keeps its last value where there is no step. `incoming` is the same without the step's own
    potential. Each step subtracts a shift, so that a long sequence loses no digits.
    """
    alpha = torch.zeros_like(potentials[:, 0])
    has_begun = torch.zeros_like(is_step[:, :1])
    alphas, incomings = [], []
    for potential, takes_step in zip(potentials.unbind(1), is_step.split(1, 1), strict=True):
        continues = takes_step & has_begun
        pairs = torch.where(continues[..., None], alpha[..., None] + transitions, 0.0)
        incoming = torch.where(continues, log_sum_exp(pairs, dim=1), start)
        extended = incoming + potential
        largest = extended.detach().amax(1, keepdim=True)
        shift = torch.where(largest == -torch.inf, 0.0, largest)
        alpha = torch.where(takes_step, extended - shift, alpha)
        has_begun = has_begun | takes_step
        alphas.append(alpha)
        incomings.append(incoming)
    return torch.stack(alphas, 1), torch.stack(incomings, 1)


def log_sum_exp(x: Tensor, dim: int) -> Tensor:
    """With a gradient of 0, where torch's is NaN, if every term is -inf."""
    largest = x.detach().amax(dim)
    is_empty = largest == -torch.inf
    total = (x - torch.where(is_empty, 0.0, largest).unsqueeze(dim)).exp().sum(dim)
    return largest + torch.where(is_empty, 1.0, total).log()
