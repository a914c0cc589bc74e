"""Spells each call as a person would."""

import builtins
import math
import operator
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import fx

from ...ops.hardsigmoid import hardsigmoid
from .. import runtime
from ..assemble.expressions import Expressions, runtime_module_of
from ..assemble.names import Path, Paths
from ..calls import markers
from ..calls.facts import declared_value, facts, held_by
from ..calls.patterns import is_call
from ..calls.sequence import Calls
from ..runtime import control_flow
from .wrapping import INDENT, WIDTH

# These round a Python float to their tensor's dtype, so more digits would make no difference.
_ROUNDING_CALLS = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, "clamp"),
    *(F.leaky_relu, F.hardtanh, F.layer_norm, hardsigmoid),
)
# torch.compile and torch.export keep a size open through Python's own functions too.
_PLAIN_EXTREMES: dict[Any, str] = {torch.sym_max: "max", torch.sym_min: "min"}


def simplify(calls: Calls) -> None:
    """Changes calls into ones that are easier to read, and are equal in an export too."""
    properties: dict[Any, fx.Node] = {}
    for node in list(calls.nodes):
        node.kwargs = {k: v for k, v in node.kwargs.items() if (k, v) != ("inplace", False)}
        value = declared_value(node)
        if is_call(node, *_ROUNDING_CALLS) and value and value.dtype == torch.float32:
            node.args = tuple(map(shortened, node.args))
            node.kwargs = {name: shortened(each) for name, each in node.kwargs.items()}
        elif is_call(node, getattr) and _is_example(node.args[0]):
            _share_variable(node, properties)
    for node in calls.nodes:
        if _reads_best_inline(node):
            facts(node).is_inline = True


def shortened(number: Any) -> Any:
    """A float32 with no more digits than it needs, such as 0.2 for 0.20000000298023224."""
    is_single = (
        isinstance(number, float) and abs(number) < 1e38 and float(np.float32(number)) == number
    )
    return float(str(np.float32(number))) if is_single else number


def _is_example(node: Any) -> bool:
    held = held_by(node)
    return held is not None and held.is_example


def _share_variable(node: fx.Node, properties: dict[Any, fx.Node]) -> None:
    """The module's device and dtype are read once, at the start of the call."""
    if node.args in properties:
        node.replace_all_uses_with(properties[node.args])
        node.graph.erase_node(node)
        return
    properties[node.args] = node
    moved = facts(node)
    moved.block, moved.is_inline, moved.variable_name = None, False, str(node.args[1])
    example: Any = node.args[0]
    first = next(each for each in node.graph.nodes if each.op != "placeholder")
    if first is not example:
        first.prepend(example)
    example.append(node)


def _reads_best_inline(node: fx.Node) -> bool:
    if len(node.users) != 1 or not is_call(node, "size", "reshape", len):
        return False
    (user,) = node.users
    if is_call(node, "reshape"):
        return all(map(held_by, node.all_input_nodes))
    return node.args[0] in user.all_input_nodes and not is_call(user, operator.getitem)


def runtime_modules_of(calls: Calls) -> list[str]:
    targets = {node.target for node in calls.nodes}
    if markers.loop in targets:  # which tests its condition through this
        targets.add(control_flow.truth)
    called = map(runtime_module_of, targets)
    wrapping = map(runtime_module_of, (facts(node).through for node in calls.nodes))
    return sorted(filter(None, {*called, *wrapping}))


def import_lines(imports: set[str], runtime_modules: list[str]) -> list[str]:
    """In isort's order."""
    lines = [*sorted(imports), "from torch import Tensor, nn"]
    if not runtime_modules:
        return lines
    statement = f"from {runtime.__name__} import "
    one_line = statement + ", ".join(runtime_modules)
    if len(one_line) <= WIDTH:
        return [*lines, one_line]
    return [*lines, f"{statement}(", *(f"{INDENT}{each}," for each in runtime_modules), ")"]


class Spelling(Expressions):
    """For one class. `is_list` says whether the module at a path is indexed by number."""

    def __init__(
        self,
        paths: Paths,
        is_list: Callable[[Path], bool],
        imports: set[str],
        runtime_modules: Collection[str],
    ) -> None:
        super().__init__(paths)
        self.is_list = is_list
        self.imports = imports  # which the whole file shares
        self.block: Path = ()  # the module that the variable `block` holds
        self.taken |= {*dir(builtins), *runtime_modules, "nn", "block", "l", "I", "O"}

    def runtime_module(self, module: str) -> str:
        return module

    def function(self, function: Callable[..., Any]) -> str:
        return _PLAIN_EXTREMES.get(function) or super().function(function)

    def layer_class(self, kind: type) -> str:
        if kind.__module__.startswith("torch.nn."):
            return f"nn.{kind.__name__}"
        return self.imported(f"ops.nn.{kind.__name__}")

    def call(self, node: fx.Node) -> str:
        if is_call(node, list) and not node.args:
            return "[]"
        return re.sub(r"^([\w.]+) \*\* ([\w.]+)$", r"\1**\2", super().call(node))

    def expression(self, value: Any) -> str:
        if isinstance(value, str) and re.fullmatch(r"[\w ,.>-]*", value, re.ASCII):
            return f'"{value}"'
        if isinstance(value, str):
            return ascii(value)
        if isinstance(value, float) and math.isfinite(value):
            return repr(value).replace("e+", "e")
        return super().expression(value)

    def attribute(self, path: Path) -> str:
        is_in_block = self.block and path[: len(self.block)] == self.block
        text, start = ("block", len(self.block)) if is_in_block else ("self", 0)
        for depth, name in enumerate(path[start:], start):
            if name.isdigit() and self.is_list(path[:depth]):
                text = f"{text}[{name}]"
            else:
                text = f'getattr({text}, "{name}")' if name.isdigit() else f"{text}.{name}"
        return text
