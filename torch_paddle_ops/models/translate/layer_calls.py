"""How a functional call becomes one of torch's layers.

A translation makes only functional calls, and a rule beside it names the layer. A rule takes
the arguments of a call, in which a tensor or a traced number is an fx.Node. It
describes the layer that does the same, or returns None. The layer is used only if its options are
constants, and its tensors are stored ones of the shapes that it expects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx, nn

from ..calls.facts import facts, held_by


@dataclass
class LayerCall:
    kind: type[nn.Module]
    options: dict[str, Any]  # of its constructor, apart from `bias` where bias_axis is set
    inputs: tuple[Any, ...]
    tensors: dict[str, Any]  # by the layer's names for them; the first names the layer
    bias_axis: int | None = None  # if set, it can take over a bias that is added along this axis
    transposes_weight: bool = False
    through: Callable[..., Any] | None = None  # if set, it is called with the layer and the inputs


Rule = Callable[..., LayerCall | None]
RULES: dict[Any, Rule] = {}


def rule_for(function: Callable[..., Any]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES[function] = rule
        return rule

    return register


def tell_rule(result: Tensor, **hints: Any) -> Tensor:
    """Gives the rule of the call that made `result` more arguments, such as its input's rank."""
    traced: Any = result
    facts(traced.node).layer_hints = hints
    return result


def apply_rule(node: fx.Node) -> LayerCall | None:
    return RULES[node.target](*node.args, **node.kwargs, **facts(node).layer_hints)


def stored_shape(node: Any) -> Any:
    """The shape of a stored tensor, and otherwise ()."""
    held = held_by(node)
    return held.stored.shape or () if held and held.stored else ()
