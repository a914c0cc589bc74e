"""A model's calls together with its present layers and tensors, while they are rewritten."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, fx, nn

from ..._core.torch_private import copy_forward_hooks, has_forward_hooks
from ..build.layers import Layer
from ..build.module import assemble
from ..build.names import Names
from ..build.patterns import layer_called_by
from ..build.plan import drop_unused_calls, plan_again
from ..changes import layer_at, tensor_at
from ..graph import Stored, Value
from ..model import Model, Optimized
from ..translate.tracing import Held, held_by

_CALLER = "optimize_for_inference"


class Rewrite:
    """Each tensor is a constant here, in the layout in which the calls use it."""

    def __init__(self, model: Model) -> None:
        self.plan = plan_again(model.origin)
        self.calls = self.plan.calls
        self.folded: dict[str, None] = {}  # an ordered set of names
        if any(tensor.is_meta for tensor in model.state_dict().values()):
            raise ValueError(f"{_CALLER}: it needs the weights, but they are on the meta device")
        self.model = copy.deepcopy(model).eval().requires_grad_(False)

        for layer in self.plan.layers:
            module = layer_at(self.model, self.name_of(layer))
            if module is None:
                raise ValueError(f"{_CALLER}: the layer {self.name_of(layer)!r} has been removed")
            layer.module = module
        copies = {held: self._copy_of(held) for held in self.plan.loose_tensors()}
        for node in self.calls.nodes:
            if held := held_by(node):
                node.meta["held"] = copies[held]

    def _copy_of(self, held: Held) -> Held:
        key = ".".join(self.plan.names.of_tensor[held])
        tensor = tensor_at(self.model, key, _CALLER).detach()
        tensor = tensor.t() if held in self.plan.transposed else tensor
        return Held(key, held.stored and Stored(key), tensor)

    def name_of(self, layer: Layer) -> str:
        return ".".join(self.plan.names.of_layer.get(layer, ()))

    def nodes(self) -> list[fx.Node]:
        return list(self.calls.nodes)

    def add_call(
        self, before: fx.Node, target: Callable[..., Any] | str, *args: Any, **kwargs: Any
    ) -> fx.Node:
        """Adds a call of a function, or of the method of this name."""
        kind = "call_method" if isinstance(target, str) else "call_function"
        with self.calls.inserting_before(before):
            node = self.calls.create_node(kind, target, args, kwargs)
        node.meta["block"] = before.meta.get("block")
        return node

    def add_constant(self, before: fx.Node, tensor: Tensor) -> fx.Node:
        with self.calls.inserting_before(before):
            node = self.calls.create_node("get_attr", "held")
        node.meta["held"] = Held("constant", Stored("constant"), tensor)
        node.meta["value"] = Value("constant", tensor.dtype, tuple(tensor.shape))
        return node

    def replace(self, node: fx.Node, new: fx.Node) -> None:
        if "value" in node.meta and new.op != "placeholder":
            new.meta.setdefault("value", node.meta["value"])
        node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
        if not node.users:
            self.calls.erase_node(node)

    def drop_unused(self) -> None:
        drop_unused_calls(self.calls, keeps_inputs=True)

    def finish(self) -> Optimized:
        called = [node.meta["layer"] for node in self.calls.nodes if node.op == "call_module"]
        layers = list(dict.fromkeys(called))
        loose = self.plan.loose_tensors()
        plan = replace(self.plan, layers=layers, names=Names(layers, loose), transposed=set())
        optimized = assemble(plan, {held: held.elements for held in loose}, Optimized)  # type: ignore[misc]
        assert isinstance(optimized, Optimized)
        optimized.folded = list(self.folded)
        copy_forward_hooks(self.model, optimized)
        for name, buffer in self.model.named_buffers(recurse=False):
            if name.startswith("_input_"):
                setattr(optimized, name, buffer)
        return optimized


def constant_of(argument: Any) -> Tensor | None:
    held = held_by(argument)
    return None if held is None else held.elements


def plain_layer(node: Any, *kinds: type[nn.Module]) -> Any:
    """The layer that a node calls, if it is just one of these, with no subclass and no hook."""
    layer: Any = layer_called_by(node)
    return layer if type(layer) in kinds and not has_forward_hooks(layer) else None


def run_call(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """Makes a node's call, on these values of its operands."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_module":
        return node.meta["layer"].module(*args, **kwargs)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)
