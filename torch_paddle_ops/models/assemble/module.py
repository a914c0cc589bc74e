"""Builds the torch module of a plan."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..calls.facts import Held, Layer, facts, input_of
from ..graph import Stored
from ..model import Group, Input, Model
from .plan import Plan
from .source import write_forward


def build_model(plan: Plan, weights: Mapping[Stored, Tensor]) -> Model:
    tensors = {
        held: as_held(held, weights[held.stored] if held.stored else held.elements)
        for held in plan.state_keys()
    }
    for layer in plan.layers:
        fill_layer(layer, tensors)
    model = assemble(plan, tensors, Model)
    model.frozen_norms = plan.frozen_norms()
    return model


def assemble(plan: Plan, tensors: Mapping[Held, Tensor], kind: type[Model]) -> Model:
    """The plan's layers must hold their tensors already. `tensors` has the loose ones."""
    declared = [(input_of(node), tuple(facts(node).free_dims)) for node in plan.calls.inputs()]
    model = kind.of_source(write_forward(plan.calls, plan.names))(
        [Input(each.name, each.dtype, each.shape, free) for each, free in declared],
        plan.output_names,
    )
    for layer in sorted(plan.layers, key=lambda layer: len(plan.names.of_layer[layer])):
        *path, name = plan.names.of_layer[layer]
        _module_at(model, path).add_module(name, layer.module)
    for held in plan.calls.loose_tensors():
        *path, name = plan.names.of_tensor[held]
        _add_tensor(_module_at(model, path), name, held, tensors[held])
    return model.eval()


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


def _module_at(model: Model, path: Sequence[str]) -> nn.Module:
    module: nn.Module = model
    for name in path:
        if not hasattr(module, name):
            module.add_module(name, Group())
        module = getattr(module, name)
    return module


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
