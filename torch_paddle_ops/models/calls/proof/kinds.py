"""The kinds of thing that can be proved of a call's result."""

import math
from dataclasses import dataclass

import torch

from .sizes import Size


class UnprovedError(Exception):
    """A rule needs something that has not been proved."""


@dataclass(frozen=True)
class TensorType:
    """None stands for what has not been proved."""

    dtype: torch.dtype | None = None
    shape: tuple[Size, ...] | None = None

    def sizes(self) -> list[Size]:
        """A copy of the shape for a rule to change."""
        if self.shape is None:
            raise UnprovedError
        return list(self.shape)


# Such a result need not even be a tensor.
UNPROVED = TensorType()
# A Python float, whose value we do not follow.
SOME_FLOAT = math.nan

# A Size is a Python integer. A tuple has the first few results of a call that gives several.
Proved = TensorType | Size | float | torch.dtype | tuple[TensorType, ...]
