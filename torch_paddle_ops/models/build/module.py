"""Builds the torch module of a plan."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ..graph import Stored
from ..model import Group, Input, Model
from ..translate.tracing import Held
from .layers import Layer
from .plan import Plan
from .source import write_forward


def build_model(plan: Plan, weights: Mapping[Stored, Tensor]) -> Model:
    tensors = {held: _as_held(held, weights) for held in plan.state_keys()}
    for layer in plan.layers:
        _fill_layer(layer, tensors)
    return assemble(plan, tensors, Model)


def assemble(plan: Plan, tensors: Mapping[Held, Tensor], kind: type[Model]) -> Model:
    """The plan's layers must hold their tensors already. `tensors` has the loose ones."""
    inputs = plan.inputs()
    source = write_forward(plan.calls, inputs, plan.names, plan.transposed)
    declared = [node.meta["input"] for node in inputs]
    model = kind.of_source(source)(
        [Input(each.name, each.dtype, each.shape) for each in declared], plan.output_names
    )
    for layer in sorted(plan.layers, key=lambda layer: len(plan.names.of_layer[layer])):
        *path, name = plan.names.of_layer[layer]
        _module_at(model, path).add_module(name, layer.module)
    for held in plan.loose_tensors():
        *path, name = plan.names.of_tensor[held]
        _add_tensor(_module_at(model, path), name, held, tensors[held])
    return model.eval()


def _as_held(held: Held, weights: Mapping[Stored, Tensor]) -> Tensor:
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


def _fill_layer(layer: Layer, tensors: Mapping[Held, Tensor]) -> None:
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
