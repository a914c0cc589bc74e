"""Finds the calls that a name in `outputs` stands for, where it is no value of the graph."""

import difflib
import operator
from collections.abc import Collection, Sequence

import torch
import torch.nn.functional as F
from torch import fx, nn

from ...files._stream import BadFileError
from ...nn import MatrixNMS, MultiClassNMS
from ..blocks.flow import attributes_read_by
from ..blocks.regions import Region
from ..calls.facts import block_of, facts, held_by
from ..calls.patterns import gives_number, is_call, layer_called_by
from ..calls.sequence import Calls
from .names import Names, Path

# In a JSON graph, a value and a layer can have one name, which then means the value.
MODULE_PREFIX = "model."
_AFTER_LOGITS = (torch.softmax, torch.log_softmax, torch.sigmoid, F.log_softmax, "argmax")
_NMS_LAYERS = (MultiClassNMS, MatrixNMS)


class Cuts:
    def __init__(
        self, calls: Calls, regions: Sequence[Region], names: Names, outputs: Sequence[fx.Node]
    ) -> None:
        self.calls = calls
        self.outputs = outputs  # of the whole graph
        self.results = results_of_modules(calls, regions, names)

    def find(self, name: str, values: Collection[str]) -> list[tuple[str, fx.Node]]:
        """Each output with its name. `values` is for the hint in an error."""
        if name == "logits":
            nodes, lacking = self._logits(), "no softmax, sigmoid or argmax after its last weights"
        elif name == "before_nms":
            nodes, lacking = self._before_nms(), "no NMS"
        else:
            nodes = self._results_of(tuple(name.removeprefix(MODULE_PREFIX).split(".")))
            nodes = nodes or self._results_of(tuple(name.split(".")))  # of a block named `model`
            lacking = f"no value, layer or block {name!r}{self._hint(name, values)}"
        if not nodes:
            raise BadFileError(
                f"has {lacking}. `python -m torch_paddle_ops show PATH --operators` lists the names"
            )
        if any(block_of(node) is not None for node in nodes):
            raise BadFileError(f"computes {name!r} in a loop or a branch, where it cannot be cut")
        if len(nodes) == 1:
            return [(name, nodes[0])]
        return [(f"{name}[{position}]", node) for position, node in enumerate(nodes)]

    def _hint(self, name: str, values: Collection[str]) -> str:
        modules = list(map(".".join, self.results))
        similar = difflib.get_close_matches(name.removeprefix(MODULE_PREFIX), modules)
        similar = [MODULE_PREFIX + each for each in similar]
        similar += difflib.get_close_matches(name, list(values))
        return f"; similar names are {similar}" if similar else ""

    def _results_of(self, path: Path) -> list[fx.Node]:
        """A list or a dict of modules gives the results of each."""
        if path in self.results:
            return self.results[path]
        inside = [each for each in self.results if each[: len(path)] == path]
        children = dict.fromkeys(each[: len(path) + 1] for each in inside)
        positions = {node: position for position, node in enumerate(self.calls.nodes)}
        nodes = [node for child in children for node in self._results_of(child)]
        return sorted(dict.fromkeys(nodes), key=positions.__getitem__)

    def _before_nms(self) -> list[fx.Node]:
        """The boxes and the scores."""
        found = [
            node for node in self.calls.nodes if isinstance(layer_called_by(node), _NMS_LAYERS)
        ]
        return found[-1].all_input_nodes[:2] if found else []

    def _logits(self) -> list[fx.Node]:
        """Going back from the outputs, each way ends at the first weights or the first of those."""
        logits, seen, pending = set(), set(), list(self.outputs)
        while pending:
            node = pending.pop()
            if node in seen or _has_weights(node) or is_call(node, "size"):
                continue
            seen.add(node)
            source = next(iter(node.all_input_nodes), node)
            if is_call(node, *_AFTER_LOGITS) and not is_call(source, *_AFTER_LOGITS):
                logits.add(source)
            else:
                pending += node.all_input_nodes
        return [node for node in self.calls.nodes if node in logits]


def _has_weights(node: fx.Node) -> bool:
    layer = facts(node).layer
    is_product = is_call(node, torch.matmul, F.linear, F.conv2d)
    reads_stored = any(held.stored for held in map(held_by, attributes_read_by(node)) if held)
    return bool(layer and layer.tensors) or (is_product and reads_stored)


def results_of_modules(
    calls: Calls, regions: Sequence[Region], names: Names
) -> dict[Path, list[fx.Node]]:
    """The tensors that each block and each layer gives, over all of its calls."""
    results: dict[Path, list[fx.Node]] = {}
    for region in regions:
        results[region.path] = [each for each in region.span.outputs if not gives_number(each)]
    for node in calls.nodes:
        if (layer := facts(node).layer) is not None:
            gives_several = isinstance(layer.module, (nn.RNNBase, *_NMS_LAYERS))
            parts = [user for user in node.users if is_call(user, operator.getitem)]
            results.setdefault(names.of_layer[layer], []).extend(parts if gives_several else [node])
    return results
