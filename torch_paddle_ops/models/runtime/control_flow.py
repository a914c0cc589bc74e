"""Loops, and the lists of tensors that they fill."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn


def while_loop(
    body: Callable[..., Sequence[Any]], model: nn.Module, state: Sequence[Any], given: Sequence[Any]
) -> Sequence[Any]:
    """The first item of `state` is the condition.

    torch.compile gives up on a function that has to break its graph inside a loop. Here that costs
    nothing, and the body and the code around the loop are still compiled.
    """
    while state[0]:
        state = body(model, *state, *given)
    return state


def write(array: list[Tensor], index: int, tensor: Tensor) -> list[Tensor]:
    """In place, since a copy at each step would make a loop quadratic."""
    if not 0 <= index <= len(array):
        raise IndexError(f"the model writes item {index} of a list of {len(array)} tensors")
    array[index : index + 1] = [tensor]
    return array
