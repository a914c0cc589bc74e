"""Marks the layers whose width is built into the rest of the graph as its number of classes."""

from torch import nn

from ..calls.facts import facts
from ..calls.sequence import Calls
from ..classes.finding import find_classes
from ..graph import Graph


def mark_class_heads(calls: Calls, graph: Graph) -> None:
    """A layer of another width in such a place could give wrong classes without any error."""
    classes = find_classes(graph)
    if classes is None or classes.readers().isdisjoint(
        facts(node).operation for node in calls.nodes
    ):
        return
    for node in calls.nodes:
        layer = facts(node).layer
        weight = layer.tensors.get("weight") if layer else None
        if layer and weight and weight.stored in classes.follower.weights:
            dim = -1 if layer.kind is nn.Linear else 1
            facts(node).fixed_width = dim, classes.follower.axes[weight.stored].layout.size or 0
