"""Writes the body of a converted model's __init__."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..assemble.names import Path
from ..assemble.plan import Plan
from ..calls.facts import Layer
from ..model import Model, is_input_example
from .spelling import Spelling, shortened
from .wrapping import wrapped

# A constant with more elements is written to the weights file, and not into the source.
MAX_LITERAL_ELEMENTS = 16
_MAX_GAP = 8


def is_list(module: nn.Module) -> bool:
    """Whether it holds only numbered layers. Those that had no weights leave gaps."""
    members = members_of(module)
    if not members or isinstance(module, Model):
        return False
    if not all(name.isdigit() and isinstance(each, nn.Module) for name, each in members.items()):
        return False
    return max(map(int, members)) < _MAX_GAP * len(members)


def members_of(module: nn.Module) -> dict[str, nn.Module | Tensor]:
    """Its own layers and tensors, but not the examples of its inputs."""
    tensors = [
        *module.named_parameters(recurse=False, remove_duplicate=False),
        *module.named_buffers(recurse=False, remove_duplicate=False),
    ]
    members = dict(module.named_children()) | dict(tensors)
    return {name: each for name, each in members.items() if not is_input_example(name)}


class Constructor:
    def __init__(self, model: Model, plan: Plan, spelling: Spelling) -> None:
        self.model = model
        self.text = spelling
        self.layers = {plan.names.of_layer[layer]: layer for layer in plan.layers}
        self.stored_keys = set(model.state_dict())
        self.first_paths: dict[int, Path] = {}  # by the id of each tensor
        self.adjustments: list[tuple[str, str]] = []  # statements that follow the layers
        self.uses_group = False

    def lines(self, depth: int) -> list[str]:
        statements = [
            self.assignment((name,), self.member((name,), each))
            for name, each in members_of(self.model).items()
        ]
        return [line for each in statements + self.adjustments for line in wrapped(*each, depth)]

    def assignment(self, path: Path, value: str) -> tuple[str, str]:
        if path[-1].isdigit():
            return "", f'setattr({self.text.attribute(path[:-1])}, "{path[-1]}", {value})'
        return f"{self.text.attribute(path)} = ", value

    def member(self, path: Path, member: nn.Module | Tensor) -> str:
        if isinstance(member, Tensor):
            self.tie(path, member)
            return self.tensor(path, member)
        if path in self.layers:
            self.adjust_layer(path, self.layers[path], member)
            return self.layer(self.layers[path], member)

        texts = {
            name: self.member((*path, name), each) for name, each in members_of(member).items()
        }
        if is_list(member):
            count = max(map(int, texts)) + 1
            items = [texts.get(str(number), "nn.Identity()") for number in range(count)]
            return f"nn.ModuleList([{', '.join(items)}])"
        self.uses_group = True
        arguments = [f"{name}={text}" for name, text in texts.items() if not name.isdigit()]
        if numbered := [f'"{name}": {text}' for name, text in texts.items() if name.isdigit()]:
            arguments.append(f"**{{{', '.join(numbered)}}}")
        return f"Group({', '.join(arguments)})"

    def layer(self, layer: Layer, module: nn.Module) -> str:
        arguments = list(self.layer_arguments(layer))
        dtypes = [getattr(module, name).dtype for name in layer.tensors]
        if dtypes and dtypes[0] != torch.float32:
            arguments.append(f"dtype={self.text.expression(dtypes[0])}")
        return f"{self.text.layer_class(layer.kind)}({', '.join(arguments)})"

    def layer_arguments(self, layer: Layer) -> Iterator[str]:
        """The required ones go by position, and those at their defaults are left out."""
        parameters = inspect.signature(layer.kind).parameters
        options = {name: _in_short(name, value) for name, value in layer.options.items()}
        for name, parameter in parameters.items():
            if name in options and parameter.default is parameter.empty:
                yield self.text.expression(options.pop(name))
        for name, value in options.items():
            if name not in parameters or value != parameters[name].default:
                yield f"{name}={self.text.expression(value)}"

    def adjust_layer(self, path: Path, layer: Layer, module: nn.Module) -> None:
        for name, member in members_of(module).items():
            inner = (*path, name)
            if name in layer.tensors:
                assert isinstance(member, Tensor)
                is_statistic = name.startswith("running_")
                if not self.tie(inner, member) and not (member.requires_grad or is_statistic):
                    self.adjustments.append(
                        ("", f"{self.text.attribute(inner)}.requires_grad_(False)")
                    )
            elif name != "num_batches_tracked":
                position = len(self.adjustments)  # ahead of any for what lies inside it
                self.adjustments.insert(
                    position, self.assignment(inner, self.member(inner, member))
                )

    def tie(self, path: Path, tensor: Tensor) -> bool:
        """Whether the tensor has appeared before, under another name."""
        first = self.first_paths.setdefault(id(tensor), path)
        if first != path:
            self.adjustments.append(self.assignment(path, self.text.attribute(first)))
        return first != path

    def tensor(self, path: Path, tensor: Tensor) -> str:
        dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
        sizes = ", ".join(map(str, tensor.shape)) or "()"
        zeros = f"{self.text.function(torch.zeros)}({sizes}{dtype})"
        if isinstance(tensor, nn.Parameter):
            return f"nn.Parameter({zeros}{'' if tensor.requires_grad else ', requires_grad=False'})"
        if ".".join(path) in self.stored_keys or is_large_constant(tensor):
            return f"nn.Buffer({zeros})"
        literal = f"torch.tensor({self.text.expression(tensor.tolist())}, dtype={tensor.dtype})"
        return f"nn.Buffer({literal if tensor.numel() else zeros}, persistent=False)"


def is_large_constant(tensor: Tensor) -> bool:
    return tensor.numel() > MAX_LITERAL_ELEMENTS


def _in_short(name: str, value: Any) -> Any:
    """One number stands for a size that is the same in every dimension."""
    is_window = name in ("kernel_size", "stride", "padding", "output_padding", "dilation")
    if isinstance(value, tuple) and len(set(value)) == 1 and (is_window or len(value) == 1):
        return value[0]
    return shortened(value)
