"""Each family's module has its spellings, and the shapes that each device is timed on."""

import math
from collections.abc import Iterator

import torch

from . import classes, detection, elementwise, layers, losses, regions, sequences, two_stage
from .case import Case, Shape, Spelling
from .model import compiled_model

__all__ = ["GROUPS", "Case", "Spelling", "cpu_cases", "cuda_cases", "scaled_cases", "sweep_cases"]

# Each group has figures of its own. The general operators give the headline.
GROUPS = {
    "general": (losses, layers, elementwise, classes),
    "detection": (detection,),
    "two-stage": (regions, two_stage),
    "sequences": (sequences,),
}
FAMILIES = [family for group in GROUPS.values() for family in group]

# With its peers and the comparison of their results, a case takes up to 64 bytes for each element
# of its shape. The rest is room for the allocator.
BYTES_PER_ELEMENT = 72
SMALLEST_BATCH = 8


def cpu_cases(dtype: torch.dtype, group: str | None = None) -> Iterator[Case]:
    """About 2^20 and 2^24 elements, and in float32 also 256."""
    for family in GROUPS[group] if group else FAMILIES:
        yield from (c for c in family.cpu_cases(dtype) if c.numel > 256 or dtype == torch.float32)
    # In bfloat16 the matrix products would be all that is timed.
    if dtype == torch.float32 and group in (None, "general"):
        yield compiled_model(128)
        yield compiled_model(4096)


def cuda_cases(dtype: torch.dtype, memory: int) -> Iterator[Case]:
    """Far past the L2 cache, but with each batch halved until its case fits in `memory` bytes."""

    def fit(batch: int, *rest: int) -> Shape:
        while batch > SMALLEST_BATCH and batch * math.prod(rest) * BYTES_PER_ELEMENT > memory:
            batch //= 2
        return (batch, *rest)

    for family in FAMILIES:
        yield from family.cuda_cases(dtype, fit)


def scaled_cases(batch: int) -> Iterator[Case]:
    """Cases for each operator, with about 2^12 elements for each unit of `batch`."""
    for family in FAMILIES:
        yield from family.scaled_cases(batch)


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    """Ordinary shapes, layouts and options, most of them of 10^3 to 10^6 elements."""
    for family in FAMILIES:
        yield from family.sweep_cases(dtype)
