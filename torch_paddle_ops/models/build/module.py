"""Builds the torch module of a graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, fx, nn

from ...files._stream import BadFileError
from ..graph import Graph, Stored, Value
from ..model import Group, Input, Model
from ..translate.tracing import Held, held_by
from ..translate.translator import Translator, problems_of
from .layers import Layer, call_layers, find_layers
from .names import Names, Path
from .source import write_forward

# Takes the tensors that are needed, and whether each is transposed.
WeightReader = Callable[[dict[Stored, bool]], dict[Stored, Tensor]]


def build_model(
    graph: Graph, outputs: Sequence[tuple[str, Value]] | None, read_weights: WeightReader
) -> Model:
    """With `outputs`, the graph is cut there."""
    translator = Translator(graph)
    calls = translator.trace.graph

    wanted = graph.outputs if outputs is None else outputs
    results = tuple(translator.node_of(value) for _, value in wanted)

    # Layers and names are decided on the whole graph, so that they are the same for any cut.
    whole_output = calls.output([translator.node_of(value) for _, value in graph.outputs])
    layers = find_layers(calls)
    names = Names(layers.all, translator.trace.held)
    calls.erase_node(whole_output)

    calls.output(results[0] if len(results) == 1 else results)
    _drop_unused_calls(calls, keeps_inputs=outputs is None)
    _refuse_what_we_lack(calls.nodes)
    needed_layers = call_layers(calls, layers.all)
    _drop_unused_calls(calls, keeps_inputs=True)

    input_nodes = [node for node in calls.nodes if node.op == "placeholder"]
    source = write_forward(calls, input_nodes, names, layers.transposed)
    declared = [node.meta["input"] for node in input_nodes]
    inputs = [Input(each.name, each.dtype, each.shape) for each in declared]
    model = Model.of_source(source)(inputs, [name for name, _ in wanted])

    loose = [held for node in calls.nodes if (held := held_by(node))]
    in_layers = [held for layer in needed_layers for held in layer.tensors.values()]
    needed = dict.fromkeys([*in_layers, *loose])
    weights = read_weights({h.stored: h in layers.transposed for h in needed if h.stored})
    tensors = {held: _as_held(held, weights) for held in needed}
    for layer in sorted(needed_layers, key=lambda layer: len(names.of_layer[layer])):
        _add_layer(model, names.of_layer[layer], layer, tensors)
    for held in loose:
        *path, name = names.of_tensor[held]
        _add_tensor(_module_at(model, path), name, held, tensors[held])
    return model.eval()


def _drop_unused_calls(calls: fx.Graph, keeps_inputs: bool) -> None:
    """fx's own pass would keep random calls, and knows nothing of a loop's variables."""
    kept_kinds = ("output", "placeholder") if keeps_inputs else ("output",)
    pending = [node for node in calls.nodes if node.op in kept_kinds]
    needed = set()
    while pending:
        node = pending.pop()
        if node not in needed:
            needed.add(node)
            pending += node.all_input_nodes
            if "carry" in node.meta:
                pending.append(node.meta["carry"])
    for node in reversed(calls.nodes):
        if node not in needed:
            calls.erase_node(node)


def _refuse_what_we_lack(nodes: Iterable[fx.Node]) -> None:
    counts = Counter(problem for node in nodes for problem in problems_of(node))
    if counts:
        lines = "".join(
            f"\n  {count} x {_printable(each)}" for each, count in sorted(counts.items())
        )
        raise BadFileError(
            f"needs what this package lacks:{lines}\n`python -m torch_paddle_ops show PATH` marks "
            "where, and outputs= can cut the graph before that."
        )


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _as_held(held: Held, weights: dict[Stored, Tensor]) -> Tensor:
    stored = held.stored
    if stored is None:
        assert held.elements is not None
        return held.elements
    tensor = weights[stored]
    can_train = tensor.is_floating_point() or tensor.is_complex()
    if not can_train or held.is_statistic or stored.is_parameter is False:
        return tensor
    return nn.Parameter(tensor, requires_grad=stored.is_trainable is not False)


def _module_at(model: Model, path: Sequence[str]) -> nn.Module:
    module: nn.Module = model
    for name in path:
        if not hasattr(module, name):
            module.add_module(name, Group())
        module = getattr(module, name)
    return module


def _add_layer(model: Model, path: Path, layer: Layer, tensors: dict[Held, Tensor]) -> None:
    for name, held in layer.tensors.items():
        _add_tensor(layer.module, name, held, tensors[held])
    for name, buffer in list(layer.module.named_buffers()):
        if buffer.is_meta:  # a batch norm's count of batches, which Paddle does not have
            setattr(layer.module, name, torch.zeros_like(buffer, device="cpu"))
    _module_at(model, path[:-1]).add_module(path[-1], layer.module)


def _add_tensor(module: nn.Module, name: str, held: Held, tensor: Tensor) -> None:
    was_parameter = isinstance(getattr(module, name, None), nn.Parameter)
    if isinstance(tensor, nn.Parameter):
        setattr(module, name, tensor)
        return
    if was_parameter:
        delattr(module, name)
    module.register_buffer(name, tensor, persistent=held.stored is not None)
