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
from ..build.expressions import Expressions
from ..build.names import Path
from ..build.patterns import declared_value, is_call
from ..build.plan import Plan
from ..runtime import control_flow, pooling
from ..translate.tracing import held_by
from .wrapping import INDENT, WIDTH

# These round a Python float to their tensor's dtype, so more digits would make no difference.
_ROUNDING_CALLS = (operator.add, operator.sub, operator.mul, F.leaky_relu, hardsigmoid, "clamp")
_PLAIN_POOLS: dict[Any, dict[int, Any]] = {
    pooling.max_pool: pooling.MAX_POOLS,
    pooling.avg_pool: pooling.AVG_POOLS,
}
_ADAPTIVE_POOLS: dict[int, Any] = {2: F.adaptive_avg_pool2d, 3: F.adaptive_avg_pool3d}
# torch.compile and torch.export keep a size open through Python's own functions too.
_PLAIN_EXTREMES: dict[Any, str] = {torch.sym_max: "max", torch.sym_min: "min"}
_RUNTIME = "torch_paddle_ops.models.runtime"


def simplify(calls: fx.Graph) -> None:
    """Changes calls into equal ones that are easier to read."""
    properties: dict[Any, fx.Node] = {}
    for node in list(calls.nodes):
        node.kwargs = {k: v for k, v in node.kwargs.items() if (k, v) != ("inplace", False)}
        value = declared_value(node)
        if is_call(node, *_ROUNDING_CALLS) and value and value.dtype == torch.float32:
            node.args = tuple(map(shortened, node.args))
        elif is_call(node, *_PLAIN_POOLS):
            _use_plain_pool(node)
        elif is_call(node, pooling.adaptive_avg_pool):
            node.target = _ADAPTIVE_POOLS[len(node.args[1])]
        elif is_call(node, control_flow.truth):
            node.target = bool
        elif is_call(node, getattr) and _is_example(node.args[0]):
            _share_variable(node, properties)
    for node in calls.nodes:
        if _reads_best_inline(node):
            node.meta["is_inline"] = True


def shortened(number: Any) -> Any:
    """A float32 with no more digits than it needs, such as 0.2 for 0.20000000298023224."""
    is_single = (
        isinstance(number, float) and abs(number) < 1e38 and float(np.float32(number)) == number
    )
    return float(str(np.float32(number))) if is_single else number


def _use_plain_pool(node: fx.Node) -> None:
    """Without padding, Paddle differs only in clipping a window that is larger than the map."""
    args: Any = node.args
    x, window, stride, before, after, ceil_mode = args
    if ceil_mode or any(amount != 0 for amount in [*before, *after]):
        return
    clipped = []
    with node.graph.inserting_before(node):
        for dim, size in enumerate(window, start=2):
            extent = node.graph.call_method("size", (x, dim))
            clipped.append(node.graph.call_function(min, (size, extent)))
            for each in (extent, clipped[-1]):
                each.meta |= {"is_inline": True, "block": node.meta.get("block")}
    node.target = _PLAIN_POOLS[node.target][len(stride)]
    node.args, node.kwargs = (x, clipped, stride), {}


def _is_example(node: Any) -> bool:
    held = held_by(node)
    return held is not None and held.elements is not None and held.name.endswith("_example")


def _share_variable(node: fx.Node, properties: dict[Any, fx.Node]) -> None:
    """The module's device and dtype are read once, at the start of the call."""
    if node.args in properties:
        node.replace_all_uses_with(properties[node.args])
        node.graph.erase_node(node)
        return
    properties[node.args] = node
    node.meta = {"is_inline": False, "name": node.args[1]}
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


class Spelling(Expressions):
    """`lists` has the paths of the modules that are indexed by number."""

    def __init__(self, plan: Plan, lists: Collection[Path]) -> None:
        super().__init__(plan.names, plan.transposed)
        self.lists = lists
        self.block: Path = ()  # the module that the variable `block` holds
        self.subjects: set[str] = set()
        for node in plan.calls.nodes:
            if node.op == "call_function":
                self.function_if_ours(node.target)
        self.taken |= {*dir(builtins), *self.subjects, "nn", "block", "l", "I", "O"}

    def function_if_ours(self, function: Callable[..., Any]) -> str | None:
        module = getattr(function, "__module__", None) or ""
        if not module.startswith(f"{_RUNTIME}."):
            return None
        subject = module.removeprefix(f"{_RUNTIME}.")
        self.subjects.add(subject)
        return f"{subject}.{function.__name__}"

    def function(self, function: Callable[..., Any]) -> str:
        if function in _PLAIN_EXTREMES:
            return _PLAIN_EXTREMES[function]
        return self.function_if_ours(function) or super().function(function)

    def package_imports(self) -> list[str]:
        lines = [line for line in self.imports if "torch_paddle_ops" in line]
        statement = f"from {_RUNTIME} import "
        subjects = sorted(self.subjects)
        if len(statement + ", ".join(subjects)) > WIDTH:
            return [*lines, f"{statement}(", *(f"{INDENT}{each}," for each in subjects), ")"]
        return lines + [statement + ", ".join(subjects)] * bool(subjects)

    def layer_class(self, kind: type) -> str:
        if kind.__module__.startswith("torch.nn."):
            return f"nn.{kind.__name__}"
        self.imports.add("import torch_paddle_ops as ops")
        return f"ops.nn.{kind.__name__}"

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
            if path[:depth] in self.lists:
                text = f"{text}[{name}]"
            else:
                text = f'getattr({text}, "{name}")' if name.isdigit() else f"{text}.{name}"
        return text
