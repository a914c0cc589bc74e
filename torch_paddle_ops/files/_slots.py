"""The tensors of a torch module, each with the layer that owns it and that layer's Paddle path."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

# These wrappers leave their own step out of a state dict's keys.
_STEP_WITHOUT_KEY = re.compile(r"_(checkpoint|fsdp)_wrapped_module")
_PARALLEL_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)
# The key of a parametrized tensor, or of a tensor of the parametrization itself.
_PARAMETRIZED_KEY = re.compile(r"(.*?)((?<![^.])parametrizations\.\w+\..+)")


@dataclass(eq=False)
class Layer:
    """A submodule. A prefix is empty for the root, and otherwise ends with a dot."""

    module: nn.Module
    parent: "Layer | None"
    torch_prefix: str  # of its keys in torch's state dict
    paddle_prefix: str  # of its keys in Paddle's

    @property
    def path(self) -> str:
        return self.paddle_prefix.removesuffix(".")

    def is_a(self, kind: type[nn.Module]) -> bool:
        if isinstance(self.module, torch.jit.ScriptModule):  # which keeps only its class's name
            return (
                self.module.original_name.removeprefix("NonDynamicallyQuantizable") == kind.__name__
            )
        return isinstance(self.module, kind)

    def may_have_lost_its_type(self) -> bool:
        """Scripting, tracing and exporting leave a layer's tensors in a module of another class."""
        if isinstance(self.module, torch.jit.ScriptModule):
            return not (self.is_a(nn.Linear) or self.is_a(nn.Embedding))
        holder: Layer | None = self
        while holder and type(holder.module) is nn.Module:
            holder = holder.parent
        return holder is not None and isinstance(holder.module, torch.fx.GraphModule)


@dataclass(eq=False)
class Slot:
    """One entry of torch's state dict, which is to be filled."""

    key: str
    name: str  # the key without its layer's prefix
    current: Any
    layer: Layer | None  # None if a state dict hook has moved the key


def find_layers(root: nn.Module) -> list[Layer]:
    """Each submodule, as often as it appears. A wrapper's place is taken by what it wraps."""
    by_path: dict[str, Layer] = {}
    for path, module in root.named_modules(remove_duplicate=False):
        if not path:
            by_path[path] = Layer(module, parent=None, torch_prefix="", paddle_prefix="")
            continue
        parent_path, _, step = path.rpartition(".")
        parent = by_path[parent_path]
        torch_prefix, paddle_prefix = parent.torch_prefix, parent.paddle_prefix
        if not _STEP_WITHOUT_KEY.fullmatch(step):
            torch_prefix += f"{step}."
            paddle_prefix += _paddle_step(parent.module, step)
        by_path[path] = Layer(module, parent, torch_prefix, paddle_prefix)
    return list({layer.torch_prefix: layer for layer in by_path.values()}.values())


def unwrapped(module: nn.Module) -> nn.Module:
    """What lies inside any wrappers of torch.compile, data parallelism and checkpointing."""
    for step, child in module.named_children():
        if _is_wrapper(module, step) or _STEP_WITHOUT_KEY.fullmatch(step):
            return unwrapped(child)
    return module


def _is_wrapper(parent: nn.Module, step: str) -> bool:
    is_compiled = step == "_orig_mod"
    return is_compiled or (step == "module" and isinstance(parent, _PARALLEL_WRAPPERS))


def _paddle_step(parent: nn.Module, step: str) -> str:
    if _is_wrapper(parent, step):
        return ""
    if step == "multihead_attn" and isinstance(parent, nn.TransformerDecoderLayer):
        return "cross_attn."
    return f"{step}."


def find_slots(state_dict: dict[str, Any], layers: list[Layer]) -> list[Slot]:
    by_prefix = {layer.torch_prefix: layer for layer in layers}
    slots = []
    for key, current in state_dict.items():
        if parametrized := _PARAMETRIZED_KEY.fullmatch(key):
            prefix, name = parametrized.groups()
        else:
            name = key.rpartition(".")[2]
            prefix = key.removesuffix(name)
        slots.append(Slot(key, name, current, by_prefix.get(prefix)))
    return slots
