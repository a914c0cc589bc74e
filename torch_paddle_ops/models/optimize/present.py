"""Translates a model's graph again, and gives the calls the model's present layers and tensors.

Usually the calls come out as they did at loading, and each layer and tensor is found by its name.
But a pickle may come from a version that translated otherwise. Names with a counter, such as
constant_3 or dropout_2, may then mean something else. So the file's own names are used instead.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.warning import warn
from ..assemble.forwards import Forwards
from ..assemble.module import as_held, fill_layer
from ..assemble.names import Path
from ..assemble.plan import Plan, plan_again
from ..blocks.nesting import nest
from ..blocks.regions import Region
from ..calls.facts import Held, Layer, facts, layer_of
from ..calls.plain import is_plain
from ..changes import change_of_block, change_of_layer, layer_at, tensor_at
from ..model import INPUT_PREFIX, Model
from ..origin import BlockOutline, Outline, Record
from ..runtime.checks import check_width_of_head

CALLER = "optimize_for_inference"
_FROM_ANOTHER_VERSION = "this model was pickled by a version that translated its graph otherwise"


def present_plan(model: Model) -> Plan:
    """Each loose tensor of the plan has its elements. Those and the layers are the model's own."""
    plan = plan_again(model.origin)
    forwards, blocks = Forwards.of(plan), model.origin.blocks or {}
    changed = [key for key, outline in blocks.items() if _is_changed(model, key, outline)]
    if forwards.of_model == model.code and forwards.by_key() == blocks:
        plan = _with_whole_blocks(plan, changed)
        tensors = _take_by_name(model, plan)
    elif changed:
        raise ValueError(
            f"{CALLER}: {_FROM_ANOTHER_VERSION}, so it cannot keep the change to its block "
            f"{changed[0]!r}. Load the export again, and repeat the change there"
        )
    else:
        tensors = _take_by_file_name(model, plan)

    _refuse_heads_of_other_widths(plan)

    # A layer may hold the same tensor in its own layout, so the calls get another Held.
    loose = {}
    for held, tensor in tensors.items():
        stored = held.stored and replace(held.stored, structured_name=None)
        name = plan.names.key_of(held)
        loose[held] = replace(held, name=name, stored=stored, elements=tensor, is_transposed=False)
    for node in plan.calls.nodes:
        if operand := facts(node).held:
            facts(node).held = loose[operand]
    return plan


def _refuse_heads_of_other_widths(plan: Plan) -> None:
    """The check in the model's code would be lost when such a layer is fused."""
    for node in plan.calls.nodes:
        if fixed := facts(node).fixed_width:
            layer = layer_of(node).module
            width = getattr(layer, "out_channels", None) or getattr(layer, "out_features", fixed[1])
            check_width_of_head(torch.empty(width, device="meta"), 0, fixed[1])


def _is_changed(model: Model, key: str, outline: BlockOutline) -> bool:
    block = layer_at(model, key)
    return block is None or bool(change_of_block(model, key, outline)) or not is_plain(block)


def _with_whole_blocks(plan: Plan, keys: list[str]) -> Plan:
    """Those blocks become single calls, which no rule looks into. The others stay flat."""
    whole: list[Region] = []

    def lies_in_whole_block(path: Path) -> bool:
        return any(path[: len(region.path)] == region.path for region in whole)

    for region in plan.regions:
        if ".".join(region.path) in keys and not lies_in_whole_block(region.path):
            whole.append(region)
    if not whole:
        return plan
    body = nest(plan.calls, whole, plan.names)[()]
    plan.names.of_layer |= body.children
    for held in body.calls.loose_tensors():
        outside = (path for path in plan.paths_of(held) if not lies_in_whole_block(path))
        plan.names.of_tensor[held] = next(outside, plan.names.of_tensor[held])
    return replace(plan, calls=body.calls, layers=body.calls.layers())


def _transposed_if(is_transposed: bool, tensor: Tensor) -> Tensor:
    return tensor.detach().t() if is_transposed else tensor.detach()


def _layer_that_is_left(model: Model, key: str) -> nn.Module:
    module = layer_at(model, key)
    if module is None:
        raise ValueError(f"{CALLER}: the layer {key!r} has been removed")
    return module


def _take_by_name(model: Model, plan: Plan) -> dict[Held, Tensor]:
    """It fills the layers, and returns the loose tensors in the file's layout."""
    for layer in plan.layers:
        layer.module = _layer_that_is_left(model, plan.names.key_of(layer))
    return {
        held: _transposed_if(held.is_transposed, tensor_at(model, plan.names.key_of(held), CALLER))
        for held in plan.calls.loose_tensors()
    }


def _take_by_file_name(model: Model, plan: Plan) -> dict[Held, Tensor]:
    """Likewise. A layer is kept if both versions made it alike, and is otherwise built anew."""
    records = {record.name: record for record in model.origin.records}
    convert = _conversion_of(model, plan)

    def tensor_of(held: Held) -> Tensor:
        if held.stored is None:
            assert held.elements is not None
            return convert(held.elements)
        record = records[held.stored.name]
        if not record.keys:
            return convert(_unused_weight(record))
        return _transposed_if(record.is_transposed, tensor_at(model, record.keys[0], CALLER))

    old_keys = {layer: _key_of_same_layer(model, layer, records) for layer in plan.layers}
    # Layers without weights have only their counters, which hold if both versions made the same.
    bare = {plan.names.key_of(layer): layer for layer in plan.layers if not layer.tensors}
    old_bare = {key: each for key, each in model.origin.layers.items() if not each.shapes}
    if old_bare == {key: Outline.of(layer.module) for key, layer in bare.items()}:
        old_keys |= {layer: key for key, layer in bare.items()}
    _refuse_changes_to(model, model.origin.layers.keys() - old_keys.values())
    for layer, key in old_keys.items():
        if key is not None:
            layer.module = _layer_that_is_left(model, key)
            continue
        weights = {}
        for held in layer.tensors.values():
            in_files_layout = tensor_of(held)
            weights[held] = as_held(held, _transposed_if(held.is_transposed, in_files_layout))
        fill_layer(layer, weights)
        layer.module.eval().requires_grad_(False)
    tensors = {held: tensor_of(held) for held in plan.calls.loose_tensors()}
    _warn_of_lost_constants(model, [each for held, each in tensors.items() if not held.stored])
    return tensors


def _key_of_same_layer(model: Model, layer: Layer, records: dict[str, Record]) -> str | None:
    """Where the model has a layer that was built like this one, from the same weights."""
    holders = [
        {key.removesuffix(f".{name}") for key in records[held.name].keys}
        for name, held in layer.tensors.items()
    ]
    outline = Outline.of(layer.module)
    keys = sorted(set.intersection(*holders)) if holders else []
    return next((key for key in keys if model.origin.layers.get(key) == outline), None)


def _refuse_changes_to(model: Model, keys: set[str]) -> None:
    for key in sorted(keys):
        change = change_of_layer(model, key, model.origin.layers[key])
        if change or not is_plain(_layer_that_is_left(model, key)):
            raise ValueError(
                f"{CALLER}: {_FROM_ANOTHER_VERSION}, so it cannot keep the change to its layer "
                f"{key!r}, which {change or 'has a hook'}. Load the export again, and repeat the "
                "change there"
            )


def _unused_weight(record: Record) -> Tensor:
    if record.elements is None:
        raise ValueError(
            f"{CALLER}: {_FROM_ANOTHER_VERSION}, and its cut dropped the weight "
            f"{record.name!r:.200}. Load the export again, and give it this model's state dict"
        )
    return torch.frombuffer(bytearray(record.elements), dtype=record.dtype).view(record.shape)


def _conversion_of(model: Model, plan: Plan) -> Callable[[Tensor], Tensor]:
    """What the model's .to() calls have done to its tensors, for one that it does not hold."""
    keys = {f"{INPUT_PREFIX}{i}": each.dtype for i, each in enumerate(model.declared_inputs)}
    keys |= {held.name: held.dtype for held in plan.calls.loose_tensors() if held.is_example}
    keys |= {record.keys[0]: record.dtype for record in model.origin.records if record.keys}
    present = dict(model.named_buffers()) | dict(model.named_parameters())
    pairs = [(present[key], dtype) for key, dtype in keys.items() if key in present and dtype]
    pairs = [(tensor, dtype) for tensor, dtype in pairs if dtype.is_floating_point]
    device = next((tensor.device for tensor in present.values()), None)
    cast = next((tensor.dtype for tensor, dtype in pairs if tensor.dtype != dtype), None)
    return lambda tensor: tensor.to(device, cast if tensor.is_floating_point() else None)


def _warn_of_lost_constants(model: Model, tensors: list[Tensor]) -> None:
    unmatched = Counter(map(_contents, tensors))
    for name, old in {key.rpartition(".")[2]: each for key, each in model.named_buffers()}.items():
        if re.fullmatch(r"constant_\d+", name):  # as every version has named them
            unmatched[contents := _contents(old)] -= 1
            if unmatched[contents] < 0:
                warn(
                    f"{CALLER}: {_FROM_ANOTHER_VERSION}, so its constants are read from the graph "
                    f"again. If you have changed {name!r} or another, that change is lost"
                )


def _contents(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.shape, repr(tensor.flatten().tolist())
