"""Writes a block as an nn.Sequential again, where its activations fit the gaps in its numbers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from ..blocks.nesting import Body
from ..calls.facts import facts

_LAYERS: dict[Any, str] = {
    F.relu: "ReLU",
    F.relu6: "ReLU6",
    F.leaky_relu: "LeakyReLU",
    F.silu: "SiLU",
    F.gelu: "GELU",
    F.hardswish: "Hardswish",
    F.mish: "Mish",
    torch.sigmoid: "Sigmoid",
    torch.tanh: "Tanh",
}


def as_chain(body: Body, numbered: set[str]) -> list[str | fx.Node] | None:
    """For each place, a member's name, "" for a gap, or the call of an activation."""
    previous, *calls, output = body.calls.nodes
    chain: list[str | fx.Node] = []
    for node in calls:
        layer = facts(node).layer
        if node.all_input_nodes != [previous] or node.kwargs or facts(node).through:
            return None
        if layer is None and node.target in _LAYERS:
            chain.append(node)
        elif layer is not None and len(path := body.paths.of_layer[layer]) == 1:
            (name,) = path
            if name.isdigit() and int(name) >= len(chain):
                chain += [""] * (int(name) - len(chain))
            elif name.isdigit() or layer.tensors or layer in body.children:
                return None
            chain.append(name)  # which may be that of a dropout
        else:
            return None
        previous = node
    return chain if output.args == (previous,) and numbered and numbered <= set(chain) else None


def layer_for(activation: fx.Node) -> str:
    return f"nn.{_LAYERS[activation.target]}({', '.join(map(repr, activation.args[1:]))})"
