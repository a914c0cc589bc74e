"""Decides all of a module but its weights: its calls, its layers and their names."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import fx

from ...files._stream import BadFileError
from ..calls.facts import Held, Layer, facts
from ..calls.sequence import Calls
from ..graph import Graph, Value
from ..origin import Origin
from ..read.export import apply_marks, parse_graph
from ..translate.translator import Translator
from .free_sizes import find_free_sizes
from .layers import call_layers, find_layers
from .names import Names
from .ownership import copy_shared_outputs
from .precision import divide_exactly_before_rounding, narrow_after_large_constants


@dataclass
class Plan:
    calls: Calls
    output_names: list[str]
    names: Names
    layers: list[Layer]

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


def make_plan(graph: Graph, outputs: Sequence[str] | None) -> Plan:
    """With `outputs`, the graph is cut at the values of those names."""
    wanted = graph.outputs if outputs is None else _find_values(graph, outputs)
    translator = Translator(graph)
    calls = translator.trace.calls
    results = tuple(
        translator.node_of(value, keeps_gradient=outputs is not None) for _, value in wanted
    )

    # Layers and names are decided on the whole graph, so that they are the same for any cut.
    whole_output = calls.output([translator.node_of(value) for _, value in graph.outputs])
    uses = find_layers(calls)
    names = Names(list(uses), translator.trace.held)
    calls.erase_node(whole_output)

    calls.output(results[0] if len(results) == 1 else results)
    calls.drop_unused(keeps_inputs=outputs is None)
    _refuse_what_we_lack(calls.nodes)
    needed_layers = call_layers(calls, uses, names)
    calls.drop_unused()
    divide_exactly_before_rounding(calls)
    narrow_after_large_constants(calls)
    copy_shared_outputs(calls)
    find_free_sizes(calls)
    return Plan(calls, [name for name, _ in wanted], names, needed_layers)


def plan_again(origin: Origin) -> Plan:
    """The plan of a loaded model. A model does not keep it, since it would not pickle."""
    graph = parse_graph(origin.files[origin.graph_name])
    if origin.marks_name is not None:
        apply_marks(graph, origin.files[origin.marks_name])
    return make_plan(graph, origin.outputs)


def _find_values(graph: Graph, names: Sequence[str]) -> list[tuple[str, Value]]:
    values = graph.values_by_name()
    for name in names:
        if name not in values:
            similar = difflib.get_close_matches(name, values)
            hint = f"; similar names are {similar}" if similar else ""
            raise BadFileError(
                f"has no value {name!r}{hint}. `python -m torch_paddle_ops show PATH` lists them"
            )
    return [(name, values[name]) for name in names]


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
        "lists them all and marks where, and outputs= can cut the graph before that."
    )


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
