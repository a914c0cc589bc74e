"""Builds a run of csrc/ops, prepared or launched, from its source and the present layers."""

from typing import Any

import torch
from torch import nn

from ..._core.extension import native
from ..._core.torch_private import forward_hook_tables, member_tables
from ...ops._support.fused_layers import ACTIVATIONS
from .fused import FusedConv2d, FusedLinear

# The instructions, each a name and its arguments, the results, and whether the run is a launched
# one. A pickle holds this, so it is plain data: a register is a tuple of its index, and a layer is
# its path.
RunSource = tuple[list[tuple[str, list[Any]]], list[Any], bool]
# No rule has this name, so a run that holds it makes way for the ordinary calls.
_REPLACED: tuple[str, list[Any]] = ("a layer that has been replaced", [])


class _Reader:
    """Reads a model's members, and notes each, so that the run can tell when one has changed."""

    def __init__(self) -> None:
        self.expected: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self.hooks: list[dict[Any, Any]] = forward_hook_tables(None)

    def member(self, module: nn.Module, name: str) -> Any:
        """None if it has none of its own."""
        table = next((each for each in member_tables(module) if name in each), vars(module))
        self.expected[id(table), name] = table, name, table.get(name)
        return table.get(name)

    def layer(self, model: nn.Module, path: str) -> Any:
        """None if it has been removed, or has a forward of its own."""
        layer: Any = model
        for name in path.split("."):
            if not isinstance(layer := self.member(layer, name), nn.Module):
                return None
        self.hooks += forward_hook_tables(layer)
        return layer if self.member(layer, "forward") is None else None

    def members(self, module: nn.Module, names: str) -> list[Any]:
        return [self.member(module, name) for name in names.split()]


def prepare(model: nn.Module, source: RunSource) -> Any:
    written, results, is_launched = source
    reader, instructions = _Reader(), []
    for name, arguments in written:
        if name == "layer":
            name, arguments = _of_layer(reader, reader.layer(model, arguments[0]), *arguments[1:])
        elif name == "product":
            name, arguments = _of_product(reader, reader.layer(model, arguments[0]), arguments[1:])
        elif name == "arithmetic" and not is_launched:
            arguments = [arguments[0], *map(_as_operand, arguments[1:])]
        elif name == "pad" and not is_launched:
            arguments = [*arguments[:-1], _as_operand(arguments[-1])]
        instructions.append((name, arguments))
    kind = native.LaunchedRun if is_launched else native.PreparedRun
    return kind(instructions, results, list(reader.expected.values()), reader.hooks)


def _as_operand(operand: Any) -> Any:
    if isinstance(operand, tuple):
        return operand
    return torch.tensor(operand, dtype=torch.float64, device="cpu").float()


def _of_layer(reader: _Reader, layer: Any, x: Any, residual: Any = None) -> tuple[str, list[Any]]:
    if type(layer) is nn.LayerNorm:
        return "layer_norm", [x, *reader.members(layer, "weight bias eps")]
    if type(layer) is nn.InstanceNorm2d and not reader.member(layer, "track_running_stats"):
        return "instance_norm", [x, *reader.members(layer, "weight bias eps")]
    if type(layer) not in (FusedConv2d, FusedLinear):
        return _REPLACED
    layer.packs_late()
    weight, bias, finish, coefficients = reader.members(layer, "weight bias finish coefficients")
    shared = [x, residual, weight, bias, ACTIVATIONS[finish.activation], coefficients]
    if type(layer) is FusedLinear:
        return "linear", shared
    winograd, stride, padding, dilation = reader.members(layer, "winograd stride padding dilation")
    return "conv2d", [*shared, winograd, [*stride, *padding, *dilation]]


def _of_product(reader: _Reader, layer: Any, operands: list[Any]) -> tuple[str, list[Any]]:
    if type(layer) not in (nn.Linear, nn.Conv2d, nn.ConvTranspose2d):
        return _REPLACED
    shared = [*operands, *reader.members(layer, "weight bias")]
    if type(layer) is nn.Linear:
        return "linear", shared
    *window, groups, mode = reader.members(layer, "stride padding dilation groups padding_mode")
    if mode != "zeros" or not all(isinstance(each, tuple) for each in window):
        return _REPLACED
    extra = list(reader.member(layer, "output_padding")) if layer.transposed else None
    return "conv2d", [*shared, *map(list, window), groups, extra]
