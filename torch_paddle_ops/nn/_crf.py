"""The layer that trains and decodes a linear-chain CRF."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..ops._support import checks as check
from ..ops._support import options as option
from ..ops._support.sequences import check_tags
from ..ops.crf_loss import REDUCTIONS, crf_loss
from ..ops.crf_marginals import crf_marginals
from ..ops.viterbi_decode import viterbi_decode
from ._layer import Layer

_NAMES_IN_PYTORCH_CRF = {"start": "start_transitions", "stop": "end_transitions"}


class LinearChainCrf(Layer):
    """Trains ``transitions``, ``start`` and ``stop``. A call gives ``crf_loss``.

    Args:
        num_tags: K.
        reduction: As for ``crf_loss``.
        constraints: Three bool tensors, as from ``allowed_transitions``. Every method scores what
            they forbid as -inf. They are not in the ``state_dict``.
    """

    _options = ("num_tags", "reduction")
    # On the CPU, so that they outlast the meta device. The buffer `forbidden` is made from them.
    constraints: tuple[Tensor, ...] | None = None
    forbidden: Tensor

    def __init__(
        self,
        num_tags: int,
        *,
        reduction: str = "mean",
        constraints: Sequence[Tensor] | None = None,
    ) -> None:
        super().__init__()
        option.choice("LinearChainCrf", "reduction", reduction, REDUCTIONS)
        tags = option.positive_integer("LinearChainCrf", "num_tags", num_tags)
        check_tags("LinearChainCrf", tags, include_bos_eos_tag=False)
        self.reduction = reduction
        self.num_tags = tags
        self.transitions = torch.nn.Parameter(torch.empty(tags, tags))
        self.start = torch.nn.Parameter(torch.empty(tags))
        self.stop = torch.nn.Parameter(torch.empty(tags))
        self.reset_parameters()
        if constraints is not None:
            self.constraints = _checked_constraints(constraints, tags)
            self._place_constraints()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.constraints is None else ", with constraints")

    def forward(
        self,
        potentials: Tensor,
        lengths: Tensor | None,
        label: Tensor,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        transitions, ends = self._scores()
        return crf_loss(
            potentials, transitions, lengths, label, **ends, reduction=self.reduction, mask=mask
        )

    def decode(
        self,
        potentials: Tensor,
        lengths: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        padding_value: int = 0,
    ) -> tuple[Tensor, Tensor]:
        """The best scores and paths, as from ``viterbi_decode``."""
        transitions, ends = self._scores()
        return viterbi_decode(
            potentials, transitions, lengths, **ends, mask=mask, padding_value=padding_value
        )

    def marginals(
        self, potentials: Tensor, lengths: Tensor | None = None, *, mask: Tensor | None = None
    ) -> Tensor:
        """Each tag's probability at each step, as from ``crf_marginals``."""
        transitions, ends = self._scores()
        return crf_marginals(potentials, transitions, lengths, **ends, mask=mask)

    def _scores(self) -> tuple[Tensor, dict[str, Any]]:
        """The transitions, and the keyword arguments for the two ends of a path."""
        transitions: Tensor = self.transitions
        start: Tensor = self.start
        stop: Tensor = self.stop
        if self.constraints is not None:
            forbidden = self.forbidden.to(transitions.device)
            transitions = transitions.masked_fill(forbidden[:-2], -torch.inf)
            start = start.masked_fill(forbidden[-2], -torch.inf)
            stop = stop.masked_fill(forbidden[-1], -torch.inf)
        return transitions, {"include_bos_eos_tag": False, "start": start, "stop": stop}

    def _place_constraints(self) -> None:
        if self.constraints is None:
            return
        # Loading with assign=True would leave a buffer behind on the meta device.
        device = "cpu" if self.transitions.is_meta else self.transitions.device
        forbidden = ~torch.vstack(self.constraints)
        self.register_buffer("forbidden", forbidden.to(device), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Layer:
        super()._apply(fn, *args, **kwargs)
        self._place_constraints()  # to_empty() has dropped the buffer's values
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Also takes pytorch-crf's names. `state_dict` is torch's own copy."""
        for ours, theirs in _NAMES_IN_PYTORCH_CRF.items():
            if prefix + theirs in state_dict and prefix + ours not in state_dict:
                state_dict[prefix + ours] = state_dict.pop(prefix + theirs)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _checked_constraints(constraints: Sequence[Tensor], tags: int) -> tuple[Tensor, ...]:
    layer = "LinearChainCrf"
    shapes = [(tags, tags), (tags,), (tags,)]
    is_three = isinstance(constraints, Sequence) and len(constraints) == len(shapes)
    if not is_three or not all(isinstance(allowed, Tensor) for allowed in constraints):
        raise TypeError(
            f"{layer}: constraints should be the three tensors that allowed_transitions gives"
        )
    for allowed, shape in zip(constraints, shapes, strict=True):
        check.dense_tensor(layer, "constraints", allowed)
        if allowed.dtype != torch.bool:
            raise TypeError(
                f"{layer}: constraints should be bool, and true where allowed, but got "
                f"{allowed.dtype}"
            )
        if allowed.shape != shape:
            given = [tuple(each.shape) for each in constraints]
            raise ValueError(f"{layer}: constraints should have shapes {shapes}, but got {given}")
        if allowed.is_meta:
            raise ValueError(f"{layer}: constraints should hold values, but are on the meta device")
    return tuple(allowed.to("cpu", copy=True) for allowed in constraints)
