"""Names variables as code by hand does: a chain of calls keeps one, and names are used again."""

import itertools
import operator
import re
from typing import Any

from torch import fx

from ..assemble.names import identifier
from ..calls import markers
from ..calls.attention import attention_around
from ..calls.facts import facts, input_of, layer_of
from ..calls.patterns import GIVING_NUMBERS, is_call, layer_called_by
from ..calls.statements import is_inline
from .spelling import Spelling

# A tensor that waits for more calls than this is a feature map, and not a residual.
_LONG_WAIT = 45
_NOUNS = {
    "mask": "eq ne lt le gt ge logical_and logical_or logical_not isnan isfinite",
    "pooled": "max_pool2d avg_pool2d max_pool avg_pool adaptive_avg_pool",
    "resized": "interpolate interpolate_antialiased",
    "joined": "cat stack",
    "parts": "chunk split unbind",
    "part": "getitem select narrow",
    "filled": "full full_like zeros ones",
    "steps": "arange",
    "total": "add sum",
    "difference": "sub",
    "product": "mul matmul",
    "quotient": "truediv floordiv div",
    "maximum": "max amax",
    "minimum": "min amin",
    "reshaped": "reshape flatten squeeze unsqueeze permute expand",
    "converted": "to",
    "items": "list",
    "condition": "truth",
    "count": "len numel",
}
_NOUN_OF = {call: noun for noun, calls in _NOUNS.items() for call in calls.split()}


class Variables:
    def __init__(self, calls: fx.Graph, spelling: Spelling) -> None:
        self.spelling = spelling
        self.name_of = spelling.variables
        self._ages: dict[str, int] = {}  # of the names that are in use
        self._clock = itertools.count()
        self._reserved: set[str] = set()  # which stay in use when their value ends
        self._final: set[str] = set()  # which no other value may take over
        self._numbers: set[fx.Node] = set()
        self._positions = {node: position for position, node in enumerate(calls.nodes)}
        for node in calls.nodes:
            if self._gives_number(node):
                self._numbers.add(node)
            _name_parts_of_attention(node)

    def add_input(self, node: fx.Node) -> str:
        name = self.name_of[node] = self.new_name(input_of(node).name)
        if name != "x":
            self._final.add(name)
        return name

    def assign(self, node: fx.Node, ending: list[fx.Node]) -> str:
        """Names the result of a statement that is the last to read the values in `ending`."""
        is_number = node in self._numbers
        alike = [self.name_of[each] for each in ending if (each in self._numbers) == is_number]
        continued = sorted(set(alike) - self._final, key=self._ages.__getitem__)
        wanted = facts(node).variable_name or self._name_for_long_wait(node)
        if node not in self.name_of and continued and not wanted:
            name = self.name_of[node] = continued[0]
            self.release([each for each in ending if self.name_of[each] != name])
            return name
        self.release(ending)
        if node not in self.name_of:
            self.name_of[node] = self.new_name(wanted or self._noun(node))
            if wanted in ("features", "device", "dtype"):
                self._final.add(self.name_of[node])
        return self.name_of[node]

    def new_name(self, wanted: str) -> str:
        stem = identifier(wanted)
        stem = f"x{stem}" if stem.isdigit() or not stem.strip("_") else stem
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        candidates = itertools.chain([stem], numbered)
        name = next(n for n in candidates if n not in self._ages and n not in self.spelling.taken)
        self._ages[name] = next(self._clock)
        return name

    def reserve(self, wanted: str) -> str:
        """A name for the state of a loop or the result of a branch, until `unreserve`."""
        name = self.new_name(wanted)
        self._reserved.add(name)
        return name

    def unreserve(self, name: str, holder: fx.Node | None) -> None:
        self._reserved.remove(name)
        if holder is None:
            del self._ages[name]
        else:
            self.name_of[holder] = name

    def release(self, ending: list[fx.Node]) -> None:
        for name in {self.name_of[each] for each in ending} - self._reserved:
            self._ages.pop(name, None)
            self._final.discard(name)

    def _gives_number(self, node: fx.Node) -> bool:
        if (
            facts(node).is_number
            or is_call(node, *GIVING_NUMBERS)
            or facts(node).variable_name in ("device", "dtype")
        ):
            return True
        is_plain = getattr(node.target, "__module__", "") == "_operator"
        is_plain = is_plain or node.target is markers.loop_variable
        return is_plain and all(each in self._numbers for each in node.all_input_nodes)

    def _name_for_long_wait(self, node: fx.Node) -> str | None:
        if len(node.users) < 2 or node in self._numbers:
            return None
        wait = max(self._positions[user] for user in node.users) - self._positions[node]
        is_mask = all(is_call(user, operator.add) for user in node.users) and len(node.users) > 2
        return None if wait <= _LONG_WAIT or is_mask else "features"

    def _noun(self, node: fx.Node) -> str:
        if is_call(node, "size") and len(node.args) == 2:
            return f"size{node.args[1]}" if isinstance(node.args[1], int) else "size"
        if layer_called_by(node) is not None:
            path = self.spelling.names.of_layer[layer_of(node)]
            own_name = re.sub(r"[_\d]+$", "", path[-1]) or "branch"
            return next((name for name in ("x", "y") if name not in self._ages), own_name)
        if is_call(node, "mean") and node.args[1:] == ([2, 3],):
            return "pooled"
        stem = self.spelling.stem_of(node)
        return _NOUN_OF.get(stem, stem)


def _name_parts_of_attention(node: fx.Node) -> None:
    if attention := attention_around(node):
        parts = {"query": attention.query, "key": attention.key, "value": attention.value}
        for name, part in parts.items():
            start = facts(_start_of_chain(part))
            start.variable_name = start.variable_name or name
        facts(attention.scores).variable_name = "scores"
        facts(attention.result).variable_name = "attended"


def _start_of_chain(node: Any) -> fx.Node:
    """Goes back through the reshapes that split a tensor into heads."""
    while is_call(node, "reshape", "permute"):
        source = node.args[0]
        readers = [user for user in source.users if not is_call(user, "size")]
        if is_inline(source) or source.op == "placeholder" or readers != [node]:
            break
        node = source
    return node
