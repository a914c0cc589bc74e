"""Builds the torch module of a plan."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..calls.facts import Held, Layer, facts, input_of
from ..graph import Stored
from ..model import Block, Input, Model
from ..origin import BlockOutline
from .containers import container_for, fill_gaps
from .forwards import Forwards
from .names import Path, identifier
from .plan import Plan


def build_model(plan: Plan, forwards: Forwards, weights: Mapping[Stored, Tensor]) -> Model:
    tensors = {
        held: as_held(held, weights[held.stored] if held.stored else held.elements)
        for held in plan.state_keys()
    }
    for layer in plan.layers:
        fill_layer(layer, tensors)
    model = assemble(plan, forwards, tensors, Model)
    model.frozen_norms = plan.frozen_norms()
    return model


def assemble(
    plan: Plan, forwards: Forwards, tensors: Mapping[Held, Tensor], kind: type[Model]
) -> Model:
    """The plan's layers must hold their tensors already. `tensors` has the loose ones."""
    declared = [(input_of(node), tuple(facts(node).free_dims)) for node in plan.calls.inputs()]
    model = kind.of_source(forwards.of_model)(
        [Input(each.name, each.dtype, each.shape, free) for each, free in declared],
        plan.output_names,
    )
    layers = {plan.names.of_layer[layer]: layer.module for layer in plan.layers}
    loose = {path: held for held in plan.calls.loose_tensors() for path in plan.paths_of(held)}
    modules: dict[Path, nn.Module] = {(): model, **layers}
    for path, names in plan.members().items():
        if path in forwards.of_blocks:
            modules[path] = _new_block(forwards.of_blocks[path], plan.class_name(path))
        elif path not in modules:
            own_tensors = {name for name in names if (*path, name) in loose}
            modules[path] = container_for(names.keys() - own_tensors, own_tensors)

    # This order decides that of the parameters, which an optimiser's stored state relies on.
    for path in [*sorted(layers, key=len), *(path[:-1] for path in loose)]:
        for depth in range(1, len(path) + 1):
            modules[path[: depth - 1]].add_module(path[depth - 1], modules[path[:depth]])
    for path, held in loose.items():
        _add_tensor(modules[path[:-1]], path[-1], held, tensors[held])
    for path, module in modules.items():
        if isinstance(module, nn.ModuleList | nn.Sequential) and path not in layers:
            fill_gaps(module)
    return model.eval()


def _new_block(outline: BlockOutline, class_name: str | None) -> nn.Module:
    if isinstance(outline, tuple):
        return nn.Sequential()
    return Block.of_source(outline, identifier(class_name or Block.__name__))()


def as_held(held: Held, tensor: Tensor | None) -> Tensor:
    """A Parameter, if the file marks it as one."""
    assert tensor is not None
    stored = held.stored
    if stored is None:
        return tensor
    can_train = tensor.is_floating_point() or tensor.is_complex()
    if not can_train or held.is_statistic or stored.is_parameter is False:
        return tensor
    return nn.Parameter(tensor, requires_grad=stored.is_trainable is not False)


def fill_layer(layer: Layer, tensors: Mapping[Held, Tensor]) -> None:
    for name, held in layer.tensors.items():
        _add_tensor(layer.module, name, held, tensors[held])
    for name, buffer in list(layer.module.named_buffers()):
        if buffer.is_meta:  # a batch norm's count of batches, which Paddle does not have
            setattr(layer.module, name, torch.zeros_like(buffer, device="cpu"))


def _add_tensor(module: nn.Module, name: str, held: Held, tensor: Tensor) -> None:
    was_parameter = isinstance(getattr(module, name, None), nn.Parameter)
    if isinstance(tensor, nn.Parameter):
        setattr(module, name, tensor)
        return
    if was_parameter:
        delattr(module, name)
    module.register_buffer(name, tensor, persistent=held.stored is not None)
