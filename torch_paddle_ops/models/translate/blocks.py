"""Translates `while` and `if`.

The calls of their blocks join the same flat graph as all others, each with its block noted, so
that layers are found in them as anywhere else. calls/markers.py marks the structure.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ..calls.facts import facts
from ..calls.markers import after_branch, after_loop, branch, carry, loop, loop_variable
from ..calls.sequence import Calls
from ..graph import Block, Operation, Value
from ..runtime import arithmetic, control_flow
from .doubts import differences, either, note_type, type_of
from .small_tensors import Numbers, as_tensor
from .tracing import Doubt, Traced, call, is_constant

_ON_NUMBERS = {
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg),
    *(operator.and_, operator.or_, operator.xor, operator.not_),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
    *(torch.sym_not, torch.sym_max, torch.sym_min, arithmetic.as_integer),
    *(arithmetic.floored_quotient, arithmetic.truncated_quotient),
}
_COUNTING_DTYPES = (torch.int32, torch.int64, torch.bool)
# A loop is translated again when a counter turns out to be a tensor, or a step changes a variable's
# rank or dtype. Other variables may then follow.
_MAX_RETRIES = 3


class BlockTranslator:
    """`translate` takes any one operation, and adds its results to `values`."""

    def __init__(
        self,
        calls: Calls,
        values: dict[Value, Traced | Numbers],
        translate: Callable[[Operation], None],
    ) -> None:
        self.calls = calls
        self.values = values
        self.translate = translate
        self.tensor_arguments: set[Value] = set()  # that have failed as Numbers
        self.doubts: dict[Value, Doubt] = {}  # about the arguments that a step has changed
        self.truths: dict[Value, Any] = {}

    def translate_loop(self, operation: Operation) -> list[Any]:
        (body,) = operation.blocks
        for retries in range(_MAX_RETRIES + 1):
            if retries == _MAX_RETRIES:
                self.tensor_arguments.update(body.arguments)
                self.doubts |= dict.fromkeys(body.arguments, ~Doubt.NONE)
            last_before = self._last_node()
            results = self._try_loop(operation, body)
            if results is not None:
                return results
            self._erase_after(last_before)
        raise AssertionError("a loop that assumes nothing needs no retry")

    def _try_loop(self, operation: Operation, body: Block) -> list[Any] | None:
        """It returns None unless counters stay Python numbers, and tensors keep their types."""
        next_condition, *next_values = body.results
        carried = {
            argument: following
            for argument, following in zip(body.arguments, next_values, strict=False)
            if following is not argument
        }
        firsts = {
            argument: self._first_value(outer, argument, is_carried=argument in carried)
            for outer, argument in zip(body.inputs, body.arguments, strict=True)
        }
        first_condition = self._condition(operation.arguments["condition"])
        if isinstance(self.values[operation.arguments["condition"]], Numbers):
            first_condition = _truth_of_number(first_condition)

        with self._inside(body):
            condition = call(loop_variable, first_condition)
            for argument, first in firsts.items():
                self.values[argument] = (
                    self._variable(argument, first) if argument in carried else first
                )
            for inner in body.operations:
                self.translate(inner)

            assert next_condition is not None
            _carry(condition, self._condition(next_condition))
            failed = [each for each in carried if not self._carry_on(each, carried[each])]
        self.tensor_arguments.update(failed)
        changed = [each for each in carried if self._has_new_doubt(each, carried[each])]
        if failed or changed:
            return None

        finished = call(loop, condition)
        lasts = []
        for argument, result in zip(body.arguments, operation.values_made(), strict=False):
            last = firsts[argument]
            if (following := carried.get(argument)) is not None:
                last = _map(after_loop, finished, self.values[argument])
                if isinstance(last, Traced):
                    last = either(last, result, [firsts[argument], self.values[following]])
            lasts.append(last)
        return lasts

    def _variable(self, argument: Value, first: Any) -> Any:
        variable = _map(loop_variable, first)
        if isinstance(variable, Traced):
            variable = either(variable, argument, [first])
            variable.doubts |= self.doubts.get(argument, Doubt.NONE)
            note_type(variable)
        return variable

    def _has_new_doubt(self, argument: Value, next_value: Value | None) -> bool:
        assert next_value is not None
        variable, following = self.values[argument], self.values[next_value]
        if isinstance(variable, Numbers):
            return False
        found = following.doubts if isinstance(following, Traced) else Doubt.NONE
        if variable.declared and (next_type := type_of(following)):
            found |= differences(variable.declared, next_type)
        self.doubts[argument] = variable.doubts | found
        return found not in variable.doubts

    def _first_value(self, outer: Value | None, argument: Value, is_carried: bool) -> Any:
        if outer is None:
            return None
        first = self.values[outer]
        if not is_carried:
            return first
        if isinstance(first, Numbers):
            may_count = first.dtype in _COUNTING_DTYPES and argument not in self.tensor_arguments
            return first if may_count else as_tensor(first)
        return call(list, first) if outer.is_array else first  # as in Paddle, the loop has a copy

    def _carry_on(self, argument: Value, next_value: Value | None) -> bool:
        """False if the variable is Numbers, and its next value does not fit."""
        assert next_value is not None
        variable: Any = self.values[argument]
        following: Any = self.values[next_value]
        if not isinstance(variable, Numbers):
            _carry(variable, as_tensor(following))
        elif _are_alike(variable, following):
            for pair in zip(variable.items, following.items, strict=True):
                _carry(*pair)
        else:
            return False
        return True

    def translate_branches(self, operation: Operation) -> list[Any]:
        truth = self._truth(operation.arguments["condition"])
        results = []
        for block in operation.blocks:
            with self._inside(block):
                for outer, argument in zip(block.inputs, block.arguments, strict=True):
                    assert outer is not None
                    self.values[argument] = self.values[outer]
                for inner in block.operations:
                    self.translate(inner)
            results.append(
                [None if value is None else self.values[value] for value in block.results]
            )

        pairs = [list(pair) for pair in zip(*results, strict=True)]
        needing_tensors = [pair for pair in pairs if not _can_stay_numbers(*pair)]
        for side, block in enumerate(operation.blocks):
            with self._inside(block):
                for pair in needing_tensors:
                    pair[side] = as_tensor(pair[side])
        taken = call(branch, truth)
        facts(taken.node).sides = operation.blocks
        chosen = [_map(after_branch, taken, *pair) for pair in pairs]
        return [
            either(each, value, pair) if isinstance(each, Traced) else each
            for each, value, pair in zip(chosen, operation.values_made(), pairs, strict=True)
        ]

    def _condition(self, value: Value) -> Any:
        condition = self.values[value]
        if isinstance(condition, Numbers):
            (item,) = condition.items
            return item
        return condition

    def _truth(self, value: Value) -> Any:
        """A Python bool. An old `if` tests one condition three times, and this reads it once."""
        if isinstance(self.values[value], Numbers):
            return _truth_of_number(self._condition(value))
        if value not in self.truths:
            maker = value.maker
            operands = list(maker.operands()) if maker else []
            is_of_bool = len(operands) == 1 and operands[0].dtype == torch.bool
            if maker and is_of_bool and maker.operator == "logical_not":
                self.truths[value] = call(operator.not_, self._truth(operands[0]))
            elif maker and is_of_bool and maker.operator == "cast":
                self.truths[value] = self._truth(operands[0])
            else:
                self.truths[value] = call(control_flow.truth, self.values[value])
        return self.truths[value]

    def _inside(self, block: Block) -> contextlib.AbstractContextManager[None]:
        return self.calls.coming_from(self.calls.operation, block)

    def _last_node(self) -> fx.Node | None:
        return next(iter(reversed(self.calls.nodes)), None)

    def _erase_after(self, last_before: fx.Node | None) -> None:
        self.truths = {}
        for node in reversed(self.calls.nodes):
            if node is last_before:
                return
            if node.op != "get_attr":  # which the trace may hand out again
                self.calls.erase_node(node)


def _truth_of_number(condition: Any) -> Any:
    """An export takes `size > 1` to be always true, so it is also shown what is being compared."""
    if is_constant(condition):
        return condition
    compared, seen, pending = [], set(), [condition.node]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node.target in _ON_NUMBERS:
                pending += node.all_input_nodes
            elif node is not condition.node:
                compared.append(condition.tracer.proxy(node))
    return call(control_flow.truth, condition, compared)


def _carry(variable: Any, following: Any) -> None:
    facts(variable.node).carry = call(carry, variable, following).node


def _are_alike(first: Any, second: Any) -> bool:
    """Whether both are Numbers of one type that can be traced."""
    if not (isinstance(first, Numbers) and isinstance(second, Numbers)):
        return False
    is_same_type = (first.dtype, first.shape) == (second.dtype, second.shape)
    return is_same_type and first.dtype in _COUNTING_DTYPES


def _can_stay_numbers(if_true: Any, if_false: Any) -> bool:
    """Either may be None, for a variable that only the other block writes."""
    first = if_false if if_true is None else if_true
    second = if_true if if_false is None else if_false
    return _are_alike(first, second)


def _map(marker: Any, *args: Any) -> Any:
    """Calls the marker once for tensors, or for each element if the arguments hold Numbers."""
    numbers: Sequence[Numbers] = [arg for arg in args if isinstance(arg, Numbers)]
    if not numbers:
        return call(marker, *args)
    items = [
        call(marker, *(arg.items[index] if isinstance(arg, Numbers) else arg for arg in args))
        for index in range(len(numbers[0].items))
    ]
    return Numbers(tuple(items), numbers[0].dtype, numbers[0].ndim)
