"""Finds the calls that torch's layers can make, with the biases that follow them."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx, nn

from ..translate.layer_calls import RULES, LayerCall, apply_rule, stored_shape
from ..translate.tracing import Held, held_by


@dataclass(eq=False)
class Layer:
    """One layer of the module. Several calls may share it."""

    kind: type[nn.Module]
    options: dict[str, Any]
    tensors: dict[str, Held]
    module: nn.Module  # on the meta device
    uses: list["Use"] = field(default_factory=list)


@dataclass(eq=False)
class Use:
    node: fx.Node
    addition: fx.Node | None  # of the bias that the layer takes over


@dataclass
class Layers:
    all: list[Layer]
    transposed: set[Held]  # the weights that are held in another layout than the file's


def find_layers(graph: fx.Graph) -> Layers:
    calls = {}
    for node in graph.nodes:
        is_candidate = node.op == "call_function" and node.target in RULES
        if is_candidate and (call := apply_rule(node)):
            calls[node] = call

    layers: dict[Any, Layer] = {}
    transposed, can_transpose = set(), _TransposableWeights(calls)
    for node, call in calls.items():
        if call.transposes_weight and not can_transpose[call.tensors["weight"]]:
            continue
        options, tensors, addition = dict(call.options), dict(call.tensors), None
        if call.bias_axis is not None:
            addition, bias = _following_bias(node, call)
            options["bias"] = bias is not None
            tensors |= {"bias": bias} if bias else {}
        key = (call.kind, repr(options), *tensors.values(), None if tensors else node)
        layer = layers.get(key) or _new_layer(call, options, tensors)
        if layer is not None:
            layers[key] = layer
            layer.uses.append(Use(node, addition))
            if call.transposes_weight:
                transposed.add(layer.tensors["weight"])
    return Layers(list(layers.values()), transposed)


class _TransposableWeights(dict[fx.Node, bool]):
    """A weight that is also used in the file's layout stays in that layout."""

    def __init__(self, calls: dict[fx.Node, LayerCall]) -> None:
        self.calls = calls

    def __missing__(self, weight: fx.Node) -> bool:
        calls = [self.calls.get(user) for user in weight.users]
        self[weight] = all(c and c.transposes_weight and weight not in c.inputs for c in calls)
        return self[weight]


def _new_layer(call: LayerCall, options: dict[str, Any], nodes: dict[str, Any]) -> Layer | None:
    traced_options: list[fx.Node] = []
    fx.map_arg(options, traced_options.append)
    tensors = {
        name: held for name, node in nodes.items() if (held := held_by(node)) and held.stored
    }
    if traced_options or len(tensors) < len(nodes):
        return None
    shapes = {name: stored_shape(node) for name, node in nodes.items()}
    if call.transposes_weight:
        shapes["weight"] = shapes["weight"][::-1]
    if any(not size for shape in shapes.values() for size in shape):  # open, or empty
        return None
    try:
        module = new_module(call.kind, options, has_tensors=bool(tensors))
    except (ValueError, RuntimeError, TypeError, ArithmeticError):
        return None  # the functional call will say what is wrong with its options
    if any(getattr(module, name).shape != shape for name, shape in shapes.items()):
        return None
    return Layer(call.kind, options, tensors, module)


def new_module(kind: type[nn.Module], options: dict[str, Any], has_tensors: bool) -> nn.Module:
    """On the meta device, so that nothing is allocated and no random number is drawn."""
    if kind is nn.Embedding:  # its constructor's normal_ imports the compiler, which takes seconds
        weight = torch.empty(options["num_embeddings"], options["embedding_dim"], device="meta")
        return nn.Embedding.from_pretrained(
            weight, freeze=False, padding_idx=options["padding_idx"]
        )
    return kind(**options, device="meta") if has_tensors else kind(**options)


def _following_bias(node: fx.Node, call: LayerCall) -> tuple[fx.Node | None, fx.Node | None]:
    """The addition that is the only use of a layer's result, and its stored vector."""
    axis, result = call.bias_axis, node
    assert axis is not None
    user = _only_user(result)
    if user and user.target == "movedim" and user.args[1:] == (1, -1):  # back to channels last
        axis, result, user = -1, user, _only_user(user)
    if not user or user.target is not operator.add or user.args[0] is user.args[1]:
        return None, None

    addend = user.args[1] if user.args[0] is result else user.args[0]
    channels = call.options.get("out_channels") or call.options["out_features"]
    shape = stored_shape(addend)
    if isinstance(addend, fx.Node) and addend.target == "reshape" and len(addend.args) == 2:
        addend, shape = addend.args[0], _filled_in(addend.args[1], channels)
    weight = held_by(call.tensors["weight"])
    bias = held_by(addend)
    if stored_shape(addend) != (channels,) or not (
        weight and weight.stored and bias and bias.stored
    ):
        return None, None
    # A convolution's result has one more axis before its channels. A linear layer's may have none.
    most_dimensions = 1 if call.kind is nn.Linear else 1 - call.bias_axis  # type: ignore[operator]
    lies_along_axis = -axis <= len(shape) <= most_dimensions and shape[axis] == channels
    if (
        not lies_along_axis
        or math.prod(shape) != channels
        or bias.stored.dtype != weight.stored.dtype
    ):
        return None, None
    assert isinstance(addend, fx.Node)
    return user, addend


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _filled_in(sizes: Any, count: int) -> tuple[int, ...]:
    """The shape that a vector of `count` takes, if `sizes` are constants."""
    if not isinstance(sizes, list | tuple) or not all(isinstance(size, int) for size in sizes):
        return ()
    return tuple(count if size == -1 else size for size in sizes)


def call_layers(graph: fx.Graph, layers: list[Layer], live: set[fx.Node]) -> list[Layer]:
    """Replaces the live calls by their layers, and returns the layers that are still needed."""
    needed, live_tensors = [], {held_by(node) for node in live}
    for layer in layers:
        uses = [use for use in layer.uses if use.node in live]
        if not uses:
            continue
        needed.append(layer)
        if uses[0].addition and layer.tensors["bias"] not in live_tensors:
            # The model is cut before the bias.
            del layer.tensors["bias"]
            layer.options["bias"] = False
            layer.module.register_parameter("bias", None)
            uses = [Use(use.node, addition=None) for use in uses]
        for use in uses:
            _call_layer(graph, layer, use)
    return needed


def _call_layer(graph: fx.Graph, layer: Layer, use: Use) -> None:
    if use.addition is not None:
        # A result that is an output both before and after its bias keeps the functional call.
        result = _only_user(use.node)
        if result is not use.addition and (
            result is None or _only_user(result) is not use.addition
        ):
            return
        use.addition.replace_all_uses_with(use.node if result is use.addition else result)
        graph.erase_node(use.addition)
    # Asked again, since an earlier layer's bias may have replaced an input.
    call = apply_rule(use.node)
    assert call is not None
    use.node.op, use.node.target = "call_module", "layer"
    use.node.args, use.node.kwargs = call.inputs, {}
    use.node.meta["layer"] = layer
