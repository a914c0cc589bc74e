"""Describes the body of the __init__ of a converted model, or of one of its blocks."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn

from ..assemble.containers import is_list
from ..assemble.names import Path
from ..calls.facts import Layer
from ..model import Block, is_input_example
from .building import REQUIRED, Bracketed, Building, Slot, slots_in
from .spelling import Spelling, shortened

# A constant with more elements is written to the weights file, and not into the source.
MAX_LITERAL_ELEMENTS = 16

Statement = tuple[str, Building]  # what it starts with, and the expression after that


def members_of(module: nn.Module) -> dict[str, nn.Module | Tensor]:
    """Its own layers and tensors, but not the examples of its inputs."""
    tensors = [
        *module.named_parameters(recurse=False, remove_duplicate=False),
        *module.named_buffers(recurse=False, remove_duplicate=False),
    ]
    members = dict(module.named_children()) | dict(tensors)
    return {name: each for name, each in members.items() if not is_input_example(name)}


def is_indexed(module: nn.Module) -> bool:
    """Whether the source reaches its numbered members by an index."""
    numbered = {name: each for name, each in members_of(module).items() if name.isdigit()}
    if isinstance(module, Block) and numbered:
        return is_list(numbered) and all(isinstance(each, nn.Module) for each in numbered.values())
    return isinstance(module, nn.ModuleList | nn.Sequential)


class Constructor:
    """Paths are from the module that it builds.

    Args:
        layers: Those that lie inside the module.
        blocks: The expression that builds each block inside it.
    """

    def __init__(
        self, layers: Mapping[Path, Layer], blocks: Mapping[Path, Building], spelling: Spelling
    ) -> None:
        self.layers = layers
        self.blocks = blocks
        self.text = spelling
        self.adjustments: list[Statement] = []  # which follow the members
        self.uses_group = False

    def statements(self, module: nn.Module, order: list[str]) -> list[Statement]:
        """`order` has the names of members as the forward first reads them."""
        members = members_of(module)
        start: Building = "super().__init__()"
        if is_indexed(module):
            numbered = {name: members.pop(name) for name in list(members) if name.isdigit()}
            start = Bracketed("super().__init__(", [("", self.listed((), numbered, "[", "]"))])
        names = dict.fromkeys([*(name for name in order if name in members), *members])
        statements = [self.assignment((n,), self.member((n,), members[n], module)) for n in names]
        return [("", start), *statements, *self.adjustments]

    def assignment(self, path: Path, value: Building) -> Statement:
        for slot in slots_in(value):
            slot.member = path[-1]
        if path[-1].isdigit():
            owner = self.text.attribute(path[:-1])
            return "", Bracketed("setattr(", [("", owner), ("", f'"{path[-1]}"'), ("", value)])
        return f"{self.text.attribute(path)} = ", value

    def member(self, path: Path, member: nn.Module | Tensor, owner: nn.Module) -> Building:
        if isinstance(member, Tensor):
            return self.tensor(member, is_stored=path[-1] in owner.state_dict(keep_vars=True))
        if path in self.blocks:
            return self.blocks[path]
        if path in self.layers:
            self.adjust_layer(path, self.layers[path], member)
            return self.layer(self.layers[path], member)
        if isinstance(member, nn.Identity):
            return "nn.Identity()"

        members = members_of(member)
        if isinstance(member, nn.Sequential):
            return self.listed(path, members, "nn.Sequential(", ")")
        if isinstance(member, nn.ModuleList):
            return Bracketed("nn.ModuleList(", [("", self.listed(path, members, "[", "]"))])
        built = {name: self.member((*path, name), each, member) for name, each in members.items()}
        has_only_modules = all(isinstance(each, nn.Module) for each in members.values())
        if isinstance(member, nn.ModuleDict) and has_only_modules:
            return Bracketed("nn.ModuleDict(", [("", _as_dict(built))])
        self.uses_group = True
        items = [(f"{name}=", each) for name, each in built.items() if not name.isdigit()]
        if numbered := {name: each for name, each in built.items() if name.isdigit()}:
            items.append(("**", _as_dict(numbered)))
        return Bracketed("Group(", items)

    def listed(
        self, path: Path, members: Mapping[str, Any], opening: str, closing: str
    ) -> Bracketed:
        names = map(str, range(max(map(int, members)) + 1))
        modules = {name: members.get(name, nn.Identity()) for name in names}
        items = [("", self.member((*path, name), each, each)) for name, each in modules.items()]
        return Bracketed(opening, items, closing)

    def layer(self, layer: Layer, module: nn.Module) -> Bracketed:
        """The required arguments go by position."""
        call = Bracketed(f"{self.text.layer_class(layer.kind)}(")
        parameters = inspect.signature(layer.kind).parameters
        options = {name: _in_short(name, value) for name, value in layer.options.items()}
        for name, parameter in parameters.items():
            if name in options or parameter.default is not REQUIRED:
                # An NMS has only numbers, which need their names.
                label = "" if parameter.default is REQUIRED and layer.tensors else f"{name}="
                value = options.pop(name, parameter.default)
                call.items.append((label, Slot(name, value, parameter.default)))
        call.items += [(f"{name}=", Slot(name, value)) for name, value in options.items()]
        dtypes = [getattr(module, name).dtype for name in layer.tensors]
        if dtypes and dtypes[0] != torch.float32:
            call.items.append(("dtype=", self.text.expression(dtypes[0])))
        return call

    def adjust_layer(self, path: Path, layer: Layer, module: nn.Module) -> None:
        for name, member in members_of(module).items():
            inner = (*path, name)
            if name in layer.tensors:
                assert isinstance(member, Tensor)
                if not (member.requires_grad or name.startswith("running_")):
                    self.adjustments.append(
                        ("", f"{self.text.attribute(inner)}.requires_grad_(False)")
                    )
            elif name != "num_batches_tracked":
                position = len(self.adjustments)  # ahead of any for what lies inside it
                built = self.member(inner, member, module)
                self.adjustments.insert(position, self.assignment(inner, built))

    def tensor(self, tensor: Tensor, is_stored: bool) -> Building:
        zeros = Bracketed(f"{self.text.function(torch.zeros)}(")
        zeros.items = [("", Slot("size", size)) for size in tensor.shape] or [("", "()")]
        if tensor.dtype != torch.float32:
            zeros.items.append(("dtype=", str(tensor.dtype)))
        if isinstance(tensor, nn.Parameter):
            frozen = [] if tensor.requires_grad else [("requires_grad=", "False")]
            return Bracketed("nn.Parameter(", [("", zeros), *frozen])
        if is_stored or is_large_constant(tensor):
            return Bracketed("nn.Buffer(", [("", zeros)])
        elements = tensor.tolist()
        if tensor.dtype == torch.float32:
            elements = fx.node.map_aggregate(elements, shortened)
        literal = f"torch.tensor({self.text.expression(elements)}, dtype={tensor.dtype})"
        values = literal if tensor.numel() else zeros
        return Bracketed("nn.Buffer(", [("", values), ("persistent=", "False")])


def _as_dict(members: Mapping[str, Building]) -> Bracketed:
    return Bracketed("{", [(f'"{name}": ', each) for name, each in members.items()], "}")


def is_large_constant(tensor: Tensor) -> bool:
    return tensor.numel() > MAX_LITERAL_ELEMENTS


def _in_short(name: str, value: Any) -> Any:
    """One number stands for a size that is the same in every dimension."""
    is_window = name in ("kernel_size", "stride", "padding", "output_padding", "dilation")
    if isinstance(value, tuple) and len(set(value)) == 1 and (is_window or len(value) == 1):
        return value[0]
    return shortened(value)
