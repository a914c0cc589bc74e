"""Branches and loops, and the lists of tensors that they fill."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from ..._core.torch_private import is_exporting
from ._open_sizes import is_open, refuse_if_open

_CANNOT_EXPORT = (
    "this model cannot be exported, since one of its loops or branches depends on {}, and an "
    "exported program would always go the way of its example. {}"
)


def truth(condition: Any, compared: Sequence[int] = ()) -> bool:
    """Of a tensor with one element, or of a comparison that is computed from those sizes."""
    if is_exporting():
        _refuse_unless_fixed(condition, compared)
    return True if condition else False  # noqa: SIM210 (at bool(), Dynamo would log a warning)


def _refuse_unless_fixed(condition: Any, compared: Sequence[int]) -> None:
    """torch would only note its assumption about a size, and ONNX would drop the note."""
    way_round = "Cut the graph before that with outputs=, or use torch.compile."
    if isinstance(condition, Tensor):
        raise RuntimeError(_CANNOT_EXPORT.format("the values of a tensor", way_round))
    if is_open(condition, *compared):
        way_round = f"If that is the size of an input, export with it fixed. {way_round}"
        raise RuntimeError(_CANNOT_EXPORT.format("a size that can change", way_round))


def while_loop(
    body: Callable[..., Sequence[Any]], model: nn.Module, state: Sequence[Any], given: Sequence[Any]
) -> Sequence[Any]:
    """The first item of `state` is the condition.

    torch.compile gives up on a function that has to break its graph inside a loop. Here that costs
    nothing, and the body and the code around the loop are still compiled.
    """
    while truth(state[0]):
        state = body(model, *state, *given)
    return state


def write(array: list[Tensor], index: int, tensor: Tensor) -> list[Tensor]:
    """In place, since a copy at each step would make a loop quadratic."""
    refuse_if_open("the position of a tensor in a list", index)
    if not 0 <= index <= len(array):
        raise IndexError(f"the model writes item {index} of a list of {len(array)} tensors")
    array[index : index + 1] = [tensor]
    return array
