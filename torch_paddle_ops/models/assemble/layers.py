"""Finds the calls that torch's layers can make, and replaces them by calls of those layers."""

from typing import Any

import torch
from torch import fx, nn

from ..calls.facts import Layer, facts, held_by
from ..calls.sequence import Calls, call_layer_instead
from ..translate.layer_calls import RULES, LayerCall, apply_rule, stored_shape
from .biases import Bias, following_bias, is_only_use
from .names import Names

# For each layer, the calls that it can make, each with the bias that it then takes over.
Uses = dict[Layer, dict[fx.Node, Bias | None]]


def find_layers(graph: Calls) -> Uses:
    """It also marks the weights that their layers hold transposed."""
    calls = {}
    for node in graph.nodes:
        is_candidate = node.op == "call_function" and node.target in RULES
        if is_candidate and (call := apply_rule(node)):
            calls[node] = call

    layers: dict[Any, Layer] = {}
    uses: Uses = {}
    in_two_layouts = _weights_in_two_layouts(calls)
    for node, call in calls.items():
        if call.kind is nn.Linear and call.tensors["weight"] in in_two_layouts:
            continue
        options, tensors, bias = dict(call.options), dict(call.tensors), None
        if call.bias_axis is not None:
            bias = following_bias(node, call)
            options["bias"] = bias is not None
            tensors |= {"bias": bias.vector} if bias else {}
        # Calls with the same tensors and options share a layer. Those with no tensors never do.
        key = (call.kind, repr(options), *tensors.values()) if tensors else node
        layer = layers.get(key) or _new_layer(call, options, tensors)
        if layer is not None:
            layers[key] = layer
            uses.setdefault(layer, {})[node] = bias
            if call.transposes_weight:
                layer.tensors["weight"].is_transposed = True
    return uses


def _weights_in_two_layouts(calls: dict[fx.Node, LayerCall]) -> set[fx.Node]:
    """Those that one call would transpose, and another uses as they are in the file."""

    def transposes(user: fx.Node, weight: fx.Node) -> bool:
        call = calls.get(user)
        return call is not None and call.transposes_weight and weight not in call.inputs

    weights = {call.tensors["weight"] for call in calls.values() if call.transposes_weight}
    return {each for each in weights if not all(transposes(user, each) for user in each.users)}


def _new_layer(call: LayerCall, options: dict[str, Any], nodes: dict[str, Any]) -> Layer | None:
    traced_options: list[fx.Node] = []
    fx.map_arg(options, traced_options.append)
    tensors = {name: held for name, node in nodes.items() if (held := held_by(node))}
    are_stored = len(tensors) == len(nodes) and all(held.stored for held in tensors.values())
    if traced_options or not are_stored:
        return None
    shapes = {name: stored_shape(node) for name, node in nodes.items()}
    if call.transposes_weight:
        shapes["weight"] = shapes["weight"][::-1]
    if any(not size for shape in shapes.values() for size in shape):  # open, or empty
        return None
    try:
        module = _new_module(call.kind, options, has_tensors=bool(tensors))
    except (ValueError, RuntimeError, TypeError, ArithmeticError, AssertionError):
        return None  # the functional call will say what is wrong with its options
    if any(getattr(module, name).shape != shape for name, shape in shapes.items()):
        return None
    return Layer(call.kind, options, tensors, module)


def _new_module(kind: type[nn.Module], options: dict[str, Any], has_tensors: bool) -> nn.Module:
    """On the meta device, so that nothing is allocated and no random number is drawn."""
    if kind is nn.Embedding:  # its constructor's normal_ imports the compiler, which takes seconds
        weight = torch.empty(options["num_embeddings"], options["embedding_dim"], device="meta")
        return nn.Embedding.from_pretrained(weight, False, options["padding_idx"])
    return kind(**options, device="meta") if has_tensors else kind(**options)


def call_layers(graph: Calls, found: Uses, names: Names) -> list[Layer]:
    """Replaces the calls that are still in the graph, and returns the layers that they need."""
    live = set(graph.nodes)
    live_tensors = {held_by(node) for node in live}
    needed = []
    for layer, all_uses in found.items():
        uses = {node: bias for node, bias in all_uses.items() if node in live}
        if not uses:
            continue
        needed.append(layer)
        if any(uses.values()) and layer.tensors["bias"] not in live_tensors:
            # The model is cut before the bias.
            del layer.tensors["bias"]
            layer.options["bias"] = False
            layer.module.register_parameter("bias", None)
            uses = dict.fromkeys(uses)
        for node, bias in uses.items():
            if bias is None or is_only_use(bias, node):
                _call_layer(layer, names.key_of(layer), node, bias)
    return needed


def _call_layer(layer: Layer, name: str, node: fx.Node, bias: Bias | None) -> None:
    if bias is not None:
        bias.addition.replace_all_uses_with(bias.added_to)
        node.graph.erase_node(bias.addition)
    # Asked again, since an earlier layer's bias may have replaced an input.
    call = apply_rule(node)
    assert call is not None
    call_layer_instead(node, layer, name, call.inputs)
    facts(node).through = call.through
