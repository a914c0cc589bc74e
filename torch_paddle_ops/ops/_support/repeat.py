"""A loop whose number of steps depends on the data, which an exported program can hold."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._core.torch_private import is_exporting, tree_flatten, tree_unflatten

State = tuple[Tensor, ...]


def repeat_while(
    condition: Callable[..., Tensor], step: Callable[..., State], state: State, given: Any
) -> State:
    """Replaces `state` with `step(given, *state)` while `condition(given, *state)` holds.

    A step must return new tensors with the shapes and dtypes of those that it takes. Every other
    tensor that the two functions read must come from `given`, which may be nested tuples.
    """
    if not is_exporting():
        while condition(given, *state):
            state = step(given, *state)
        return state
    return repeat_in_graph(condition, step, state, given)


def repeat_in_graph(
    condition: Callable[..., Tensor], step: Callable[..., State], state: State, given: Any
) -> State:
    """The same, as one node of the graph that is being traced."""
    if is_dynamo_compiling():
        return torch.while_loop(
            lambda *state: condition(given, *state), lambda *state: step(given, *state), state
        )

    # torch.while_loop would start Dynamo to find the tensors in `given`, and Dynamo forgets which
    # of their sizes are equal. So they are handed to the operator behind it.
    leaves, structure = tree_flatten(given)
    tensors = tuple(leaf for leaf in leaves if isinstance(leaf, Tensor))

    def on_operands(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*operands: Tensor) -> Any:
            stand_ins = iter(operands[len(state) :])
            inner = [next(stand_ins) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            return function(tree_unflatten(inner, structure), *operands[: len(state)])

        return call

    return torch.ops.higher_order.while_loop(
        on_operands(condition), on_operands(step), state, tensors
    )
