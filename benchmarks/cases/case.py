"""What is timed: an operator's inputs, and the ways to spell it in torch and in Paddle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Shape = tuple[int, ...]
Spelling = Callable[..., Any]
Fit = Callable[..., Shape]  # from the sizes for a GPU to the shape to use

FEATURE_MAPS = [(4, 16, 2, 2), (16, 64, 32, 32), (64, 256, 32, 32)]


@dataclass
class Case:
    operator: str
    variant: str
    shape: Shape
    # Floating tensors are cast to the dtype under test. The first `grads` get gradients.
    make: Callable[[], Sequence[Tensor]]
    grads: int
    ours: Spelling
    eager: Sequence[Spelling]  # all are timed and compiled, and the fastest counts
    paddle: Spelling | None  # takes the paddle module first
    # The fewest bytes that forward and backward can move, in sizes of a tensor of `shape`.
    traffic: tuple[float, float]
    compile_only: Sequence[Spelling] = ()
    compile_ours: bool = False
    is_loop: bool = False  # which torch.compile would unroll, taking many minutes
    # Applied after the cast, for inputs that keep another dtype or are views.
    arrange: Callable[..., Sequence[Tensor]] = lambda *tensors: tensors
    extra_peers: dict[str, Spelling] = field(default_factory=dict)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def title(self) -> str:
        return f"{self.operator}, {self.variant} {self.shape}"

    def tensors(self, dtype: torch.dtype, device: str = "cpu") -> list[Tensor]:
        torch.manual_seed(0)
        with torch.device(device):
            tensors = [t.to(dtype) if t.is_floating_point() else t for t in self.make()]
        return list(self.arrange(*tensors))

    def with_each(self, variant: str, change: Callable[[Tensor], Tensor]) -> "Case":
        """The same case, with a change to each input of the main shape."""

        def arrange(*tensors: Tensor) -> list[Tensor]:
            return [change(t) if t.shape == self.shape else t for t in self.arrange(*tensors)]

        return replace(self, variant=f"{self.variant}, {variant}", arrange=arrange)

    def channels_last(self) -> "Case":
        return self.with_each("channels_last", lambda t: t.to(memory_format=torch.channels_last))

    def transposed(self) -> "Case":
        return self.with_each("transposed", lambda t: t.mT.contiguous().mT)

    def sliced(self) -> "Case":
        return self.with_each("sliced", lambda t: torch.cat([t, t], -1)[..., : t.shape[-1]])


def recomputed(function: Spelling) -> Spelling:
    """Compiles without saving a mask for backward, which Inductor writes slowly on the CPU."""
    return lambda *tensors: checkpoint(function, *tensors, use_reentrant=False)
