"""What is timed: an operator's inputs, and the ways to spell it in torch and in Paddle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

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
    eager: Sequence[Spelling]  # all are timed, and the fastest counts
    paddle: Spelling | None  # takes the paddle module first
    # The fewest bytes that forward and backward can move, in sizes of a tensor of `shape`.
    traffic: tuple[float, float]
    compiled: int = 1  # how many of the eager spellings are compiled as well
    compile_ours: bool = False
    # Applied after the cast, for inputs that keep another dtype or are views.
    arrange: Callable[..., Sequence[Tensor]] = lambda *tensors: tensors
    extra_peers: dict[str, Spelling] = field(default_factory=dict)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)
