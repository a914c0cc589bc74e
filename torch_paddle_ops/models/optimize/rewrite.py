"""A model's calls together with its present layers and tensors, while they are rewritten."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, fx, nn

from ..._core.extension import HAS_LIBRARY, native
from ..._core.torch_private import all_hooks, copy_forward_hooks
from ...ops._support.fused_layers import kernels_are_fast_on
from ..assemble.forwards import Forwards
from ..assemble.module import assemble
from ..assemble.names import Names
from ..assemble.ownership import copy_shared_outputs
from ..assemble.plan import Plan
from ..calls.facts import Held, Layer, facts, held_by
from ..calls.plain import has_own_forward
from ..calls.proof.kinds import UNPROVED
from ..calls.proof.propagate import prove_type, prove_types
from ..calls.sequence import call_layer_instead
from ..graph import Stored, Value
from ..model import Model, Optimized, is_input_example
from ..runtime._prepared import RunSource
from .prepared.runs import mark_runs
from .present import CALLER, present_plan
from .product import Product


class Rewrite:
    """Each tensor is a constant here, in the layout in which the calls use it."""

    def __init__(self, model: Model) -> None:
        if any(tensor.is_meta for tensor in [*model.parameters(), *model.buffers()]):
            raise ValueError(f"{CALLER}: it needs the weights, but they are on the meta device")
        if has_own_forward(model):
            raise ValueError(
                f"{CALLER}: the model's forward has been replaced; patch the result instead"
            )
        self.model = _copy_of(model).eval().requires_grad_(False)
        self.plan = present_plan(self.model)
        self.calls = self.plan.calls
        prove_types(self.calls)
        self.products: dict[fx.Node, Product] = {}
        self._folded: dict[str, None] = {}  # an ordered set of names
        self.transposes: dict[Tensor, Tensor] = {}  # so that calls on one matrix still share it
        self._new_layers: dict[Any, Layer] = {}

    def nodes(self) -> list[fx.Node]:
        return list(self.calls.nodes)

    @functools.cached_property
    def layers_called_through(self) -> set[Layer | None]:
        """Those that some call hands to a function, which then needs torch's own layer."""
        return {facts(node).layer for node in self.calls.nodes if facts(node).through}

    @functools.cached_property
    def shared_folds(self) -> dict[Tensor, dict[Any, Any]]:
        """For each weight that several products have, what has been folded into it so far."""
        counts = Counter(product.weight for product in self.products.values())
        return {weight: {} for weight, count in counts.items() if count > 1}

    def add_call(
        self, before: fx.Node, target: Callable[..., Any] | str, *args: Any, **kwargs: Any
    ) -> fx.Node:
        """Adds a call of a function, or of the method of this name."""
        with self.calls.before(before):
            node = self.calls.add_call(target, *args, **kwargs)
        prove_type(node)
        return node

    def add_constant(
        self, before: fx.Node, tensor: Tensor, is_learned: bool = True, name: str = "constant"
    ) -> fx.Node:
        """The module will hold it, in its state dict."""
        held = Held(name, None, Stored(name), tensor, is_learned=is_learned)
        with self.calls.before(before):
            node = self.calls.add_held(held)
        facts(node).declared = Value("constant", tensor.dtype, tuple(tensor.shape))
        prove_type(node)
        return node

    def add_layer_call(
        self,
        before: fx.Node,
        product: Product,
        build: Callable[[], nn.Module],
        variant: Any,
        *inputs: Any,
    ) -> fx.Node:
        """Products share a layer if their tensors, their options and `variant` are the same."""
        key = (product.weight, product.bias, repr(product.options), product.kind, variant)
        if key not in self._new_layers:
            module = build()
            # The tensors of the old layer only give the new one its name.
            tensors = product.layer.tensors if product.layer else {}
            self._new_layers[key] = Layer(type(module), {}, tensors, module)
        layer = self._new_layers[key]
        with self.calls.before(before):
            node = self.calls.create_node("call_module", layer.kind.__name__)
        call_layer_instead(node, layer, layer.kind.__name__, inputs)
        return node

    def replace(self, node: fx.Node, new: fx.Node) -> None:
        """`new` has the same result. What only `node` needed is dropped with it."""
        old_facts, new_facts = facts(node), facts(new)
        new_facts.declared = new_facts.declared or old_facts.declared
        if new_facts.proved == UNPROVED:
            new_facts.proved = old_facts.proved
        node.replace_all_uses_with(new, delete_user_cb=lambda user: user is not new)
        self.calls.drop_if_unused(node)

    def note_folded(self, layer: Layer | None) -> None:
        if layer is not None:
            self._folded[self.plan.names.key_of(layer)] = None

    def _marked_runs(self, names: Names) -> list[RunSource]:
        tensors = [*self.model.parameters(), *self.model.buffers()]
        floats = [each for each in tensors if each.is_floating_point()]
        if all(map(kernels_are_fast_on, floats)):
            return mark_runs(self.calls, names, is_launched=False)
        if HAS_LIBRARY and all(map(native.launches_on, floats)):
            return mark_runs(self.calls, names, is_launched=True)
        return []

    def finish(self) -> Optimized:
        self.calls.drop_unused()
        layers, loose = self.calls.layers(), self.calls.loose_tensors()
        plan = Plan(self.calls, self.plan.output_names, Names(layers, loose), layers)
        copy_shared_outputs(self.calls)
        elements: dict[Held, Any] = {held: held.elements for held in loose}
        runs = self._marked_runs(plan.names)
        optimized = assemble(plan, Forwards.of(plan), elements, Optimized)
        assert isinstance(optimized, Optimized)
        optimized.folded = list(self._folded)
        optimized.run_sources = runs
        copy_forward_hooks(self.model, optimized)
        for name, buffer in self.model.named_buffers(recurse=False):
            if is_input_example(name):
                setattr(optimized, name, buffer)
        return optimized


def _copy_of(model: Model) -> Model:
    """With tensors of its own, but the same hooks: one may be a method that collects results."""
    modules = {id(module): module for module in model.modules()}
    kept: dict[int, Any] = {}
    for module in modules.values():
        for hook in [*all_hooks(module), vars(module).get("forward")]:
            if id(getattr(hook, "__self__", None)) not in modules:
                kept[id(hook)] = hook
        # deepcopy refuses the weight that pruning or a weight norm has computed.
        computed = [each for each in vars(module).values() if isinstance(each, Tensor)]
        kept |= {id(each): each.detach().clone() for each in computed if not each.is_leaf}
    return copy.deepcopy(model, kept)


def is_learned(argument: Any) -> bool:
    held = held_by(argument)
    return held is not None and held.is_learned


def constant_of(argument: Any) -> Tensor | None:
    held = held_by(argument)
    return None if held is None else held.elements


def run_call(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """Makes a node's call, on these values of its operands."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if layer := facts(node).layer:
        through = facts(node).through
        return through(layer.module, *args) if through else layer.module(*args)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)
