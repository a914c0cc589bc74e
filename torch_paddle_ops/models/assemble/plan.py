"""Decides all of a module but its weights: its calls, its layers and their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from ...files._stream import BadFileError
from ..blocks.anchors import Anchors
from ..blocks.placing import move_into_blocks
from ..blocks.regions import Region, find_regions
from ..blocks.struct_names import StructNames
from ..calls.facts import Held, Layer, facts
from ..calls.sequence import Calls
from ..graph import Graph
from ..origin import Origin
from ..read.export import graph_in
from ..translate.translator import Translator
from .cutting import Cuts
from .free_sizes import find_free_sizes
from .heads import mark_class_heads
from .layers import call_layers, find_layers
from .names import Names, Path
from .ownership import copy_shared_outputs
from .precision import divide_exactly_before_rounding, narrow_after_large_constants


@dataclass
class Plan:
    calls: Calls
    output_names: list[str]
    names: Names
    layers: list[Layer]
    struct: StructNames | None = None  # if the paths come from a JSON graph's struct_name
    regions: list[Region] = field(default_factory=list)  # of the blocks

    def end_at(self, results: Sequence[tuple[str, fx.Node]], keeps_inputs: bool) -> None:
        """Makes these the outputs, and drops what they do not need."""
        self.output_names = [name for name, _ in results]
        nodes = tuple(node for _, node in results)
        self.calls.output_node().args = (nodes[0] if len(nodes) == 1 else nodes,)
        self.calls.drop_unused(keeps_inputs)
        # A layer that is cut before its bias is not called, but still holds its weight.
        called, loose = set(self.calls.layers()), set(self.calls.loose_tensors())
        self.layers = [
            layer for layer in self.layers if layer in called or loose & set(layer.tensors.values())
        ]

    def members(self) -> dict[Path, dict[str, None]]:
        """The names in each module but the layers, as an ordered set."""
        paths = [self.names.of_layer[layer] for layer in self.layers]
        paths += [path for held in self.calls.loose_tensors() for path in self.paths_of(held)]
        members: dict[Path, dict[str, None]] = {}
        for path in paths:
            for depth, name in enumerate(path):
                members.setdefault(path[:depth], {})[name] = None
        return members

    def paths_of(self, held: Held) -> list[Path]:
        return self.names.copies_of_constant.get(held) or [self.names.of_tensor[held]]

    def find_regions(self) -> list[Region]:
        lists = {path for path, names in self.members().items() if all(map(str.isdigit, names))}
        return find_regions(self.calls, Anchors(self.names, self.struct), lists)

    def class_name(self, path: Path) -> str | None:
        """Paddle's for a block, where the file tells."""
        return self.struct.classes.get(path) if self.struct else None

    def frozen_norms(self) -> list[str]:
        """No file says which batch norms were frozen, but their scales and biases were too."""
        frozen = [layer for layer in self.layers if _is_frozen_norm(layer)]
        others_train = any(held.stored and held.stored.is_trainable for held in self.state_keys())
        return [self.names.key_of(layer) for layer in frozen] if others_train else []

    def state_keys(self) -> dict[Held, list[str]]:
        """Where the module holds each tensor, as keys of its state dict."""
        keys: dict[Held, list[str]] = {}
        for layer in self.layers:
            for name, held in layer.tensors.items():
                keys.setdefault(held, []).append(f"{self.names.key_of(layer)}.{name}")
        for held in self.calls.loose_tensors():
            key = self.names.key_of(held)
            if key not in keys.setdefault(held, []):
                keys[held].append(key)
        return keys


def _is_frozen_norm(layer: Layer) -> bool:
    if not {"weight", "running_mean"} <= layer.tensors.keys():
        return False
    affine = [layer.tensors[name].stored for name in ("weight", "bias")]
    return all(each and each.is_trainable is False for each in affine)


def make_plan(
    graph: Graph, outputs: Sequence[str] | None, is_nested: bool = False, has_blocks: bool = True
) -> Plan:
    """With `outputs`, the graph is cut at those names. `is_nested` takes paths from struct_name."""
    plan = draft_plan(Translator(graph), graph, outputs, is_nested)
    _refuse_what_we_lack(plan.calls.nodes)
    divide_exactly_before_rounding(plan.calls)
    narrow_after_large_constants(plan.calls)
    copy_shared_outputs(plan.calls)
    find_free_sizes(plan.calls)
    if has_blocks:
        mark_class_heads(plan.calls, graph)
        plan.regions = plan.find_regions()
        move_into_blocks(plan.calls, plan.regions, plan.names)
    return plan


def draft_plan(
    translator: Translator, graph: Graph, outputs: Sequence[str] | None, is_nested: bool
) -> Plan:
    """The calls that the outputs need, with their layers. It may still hold some that we lack."""
    calls, values = translator.trace.calls, graph.values_by_name()
    at_values = {
        name: translator.node_of(values[name], keeps_gradient=True)
        for name in outputs or ()
        if name in values
    }
    whole = [translator.node_of(value) for _, value in graph.outputs]

    # Layers and names are decided on the whole graph, so that they are the same for any cut.
    output = calls.output(whole)
    uses = find_layers(calls)
    has_struct_names = is_nested and any(each.struct_name for each in graph.operations)
    struct = StructNames(calls, uses) if has_struct_names else None
    names = Names(list(uses), translator.trace.held, struct.paths if struct else None)

    # Any other name is of something that is known only once the whole graph has its layers.
    is_cut_at_values = outputs is not None and at_values.keys() >= set(outputs)
    output.args = ([] if is_cut_at_values else whole, at_values)
    calls.drop_unused()
    plan = Plan(calls, [], names, call_layers(calls, uses, names), struct)
    calls.drop_unused()

    found: Any = output.args
    whole, at_values = found
    results = list(zip((name for name, _ in graph.outputs), whole, strict=False))
    if outputs is not None:
        cuts = Cuts(calls, [] if is_cut_at_values else plan.find_regions(), names, whole)
        results = []
        for name in outputs:
            results += [(name, at_values[name])] if name in values else cuts.find(name, values)
    plan.end_at(results, keeps_inputs=outputs is None)
    return plan


def plan_again(origin: Origin) -> Plan:
    """The plan of a loaded model. A model does not keep it, since it would not pickle."""
    graph = graph_in(origin.files, origin.graph_name, origin.marks_name)
    return make_plan(graph, origin.outputs, origin.is_nested, origin.blocks is not None)


def _refuse_what_we_lack(nodes: Iterable[fx.Node]) -> None:
    most_lines = 8
    # Problems that differ only in a name or a value share a line: a graph may have 400 LoD inputs.
    kinds: dict[str, list[str]] = {}
    for node in nodes:
        for problem in facts(node).problems:
            kinds.setdefault(re.split("""['"=]""", problem)[0], []).append(problem)
    if not kinds:
        return
    lines = []
    # The graph's first are kept, since a ragged input is the cause of much that follows.
    for problems in sorted(list(kinds.values())[:most_lines]):
        others = ", or the like" if len(set(problems)) > 1 else ""
        lines.append(f"\n  {len(problems)} x {_printable(problems[0])}{others}")
    if len(kinds) > most_lines:
        lines.append(f"\n  and {len(kinds) - most_lines} more")
    raise BadFileError(
        f"needs what this package lacks:{''.join(lines)}\n`python -m torch_paddle_ops show PATH` "
        "lists them all, its --operators marks where, and outputs= can cut the graph before that."
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
