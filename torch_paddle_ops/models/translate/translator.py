"""Runs the translation of each operation of a graph.

All of the graph is translated, whatever outputs are wanted, so that names never depend on those.
What we lack becomes a placeholder call, and matters only if an output needs it.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import fx

from ..calls.facts import Held, facts
from ..calls.markers import lacking
from ..graph import Graph, Operation, Value
from ..registry import FOLDINGS, OPERATORS
from . import doubts
from .arguments import Converter, NotConstantError, NotNumbersError, converter_for, is_optional
from .blocks import BlockTranslator
from .exactness import exact_operations, is_float
from .gradients import passes_gradient, stopped_values
from .small_tensors import Numbers, as_tensor
from .tracing import (
    Doubt,
    InDoubtError,
    Trace,
    Traced,
    UnsupportedError,
    active_trace,
    confirmed,
    is_stored,
)


@dataclass
class Several:
    """A result that is a list of tensors, as one traced call such as chunk gives it."""

    sequence: Any


class Translator:
    def __init__(self, graph: Graph) -> None:
        self.trace = Trace()
        self.values: dict[Value, Traced | Numbers] = {}
        self.problems: dict[Operation, list[str]] = {}
        self._exact_operations = exact_operations(graph.operations)
        self._exact_values: dict[Value, Traced] = {}  # their floats, in the file's dtypes
        self._stopped = stopped_values(graph)
        blocks = BlockTranslator(self.trace.calls, self.values, self.translate)
        self._with_blocks = {"while": blocks.translate_loop, "if": blocks.translate_branches}
        token = active_trace.set(self.trace)
        try:
            self._bind_inputs(graph)
            for operation in graph.operations:
                self.translate(operation)
        finally:
            active_trace.reset(token)

    def node_of(self, value: Value, keeps_gradient: bool = False) -> fx.Node:
        """The call that gives `value` as a tensor."""
        token = active_trace.set(self.trace)
        try:
            with self.trace.calls.coming_from(value.maker, block=None):
                found: Any = self.values[value]
                tensor: Any = as_tensor(found if keeps_gradient else self._detached(value, found))
        finally:
            active_trace.reset(token)
        return tensor.node

    def _bind_inputs(self, graph: Graph) -> None:
        for value in graph.inputs:
            node = self.trace.calls.add_input(value)
            if value.is_ragged:
                facts(node).problems = [f"the ragged (LoD) input {value.name!r:.80}"]
            self.values[value] = Traced(node, self.trace, value)
        for stored in graph.stored:
            node = self.trace.hold(Held(stored.name, stored.dtype, stored, is_learned=True))
            if stored.is_overwritten:
                facts(node).problems = [f"the state {stored.name!r:.80}, which each call changes"]
            self.values[stored] = Traced(node, self.trace, stored)

    def translate(self, operation: Operation) -> None:
        calls = self.trace.calls
        with calls.coming_from(operation, calls.block):
            self._translate(operation)

    def _translate(self, operation: Operation) -> None:
        problems = list(operation.problems)
        self.problems.pop(operation, None)  # from an earlier try at its loop
        for value in operation.values_made():
            self._exact_values.pop(value, None)
        if operation.operator is None:
            problems = problems or [f"{operation.type:.80}"]
        if not problems:
            try:
                if operation in self._exact_operations:
                    self._translate_exactly(operation)
                else:
                    self._run_and_bind(operation)
                return
            except NotConstantError as error:
                # An operand that we lack is reported where it is made.
                if not any(map(self.is_lacking, operation.operands())):
                    problems = [f"{operation.type} with {error}"]
            except UnsupportedError as error:
                problems = [f"{operation.type} with {error}"]
            except Exception as error:  # A damaged file can hold any arguments.
                problems = [f"{operation.type} with arguments that do not fit ({error!r:.120})"]
        self.problems[operation] = problems
        self._bind_lacking(operation.values_made(), operation, problems)

    def _translate_exactly(self, operation: Operation) -> None:
        """Other operations get its floats in the module's dtype."""
        self.trace.is_exact = True
        try:
            self._run_and_bind(operation)
            made = filter(is_float, operation.values_made())
            tensors: dict[Value, Any] = {
                value: self.values[value]
                for value in made
                if isinstance(self.values[value], Traced) and not self.is_lacking(value)
            }
            for value, tensor in tensors.items():
                exact = tensor.to(value.dtype) if is_stored(tensor) else tensor
                self._exact_values[value] = Traced(
                    exact.node, self.trace, tensor.declared, tensor.doubts
                )
        finally:
            self.trace.is_exact = False
        for value, tensor in tensors.items():
            in_modules_dtype = tensor.to(value.dtype).node
            self._keep(value, Traced(in_modules_dtype, self.trace, tensor.declared, tensor.doubts))

    def is_lacking(self, value: Value) -> bool:
        translated = self.values.get(value)
        return isinstance(translated, Traced) and translated.node.target is lacking

    def _bind_lacking(self, values: list[Value], operation: Operation, problems: list[str]) -> None:
        operands = [self.values[value] for value in operation.operands()]
        nodes = [operand.node for operand in operands if isinstance(operand, Traced)]
        node = self.trace.graph.call_function(lacking, tuple(nodes))
        facts(node).problems = problems
        for value in values:
            self.values[value] = Traced(node, self.trace, value)

    def _run_and_bind(self, operation: Operation) -> None:
        assert operation.operator is not None
        if passes_gradient(operation):
            for value in filter(self._stopped.__contains__, operation.operands()):
                self.values[value] = self._detached(value, self.values[value])
                self._stopped.remove(value)
        if operation.blocks:
            results = self._with_blocks[operation.operator](operation)
            for value, result in zip(operation.values_made(), results, strict=True):
                self._keep(value, result)
            return
        operands = {value: self._look_up(value) for value in operation.operands()}
        while True:
            try:
                self._bind_results(operation, self._run(operation, operands), operands)
                return
            except InDoubtError as error:
                checked = confirmed(error.operand, error.doubt)
                asked = [value for value, each in operands.items() if each is error.operand]
                assert asked, "only an operand can be in doubt"
                operands |= dict.fromkeys(asked, checked)

    def _run(self, operation: Operation, operands: Mapping[Value, Any]) -> Any:
        def given(argument: Any) -> Any:
            if isinstance(argument, list):
                return [operands[each] if isinstance(each, Value) else each for each in argument]
            return operands[argument] if isinstance(argument, Value) else argument

        assert operation.operator is not None
        arguments = {name: given(each) for name, each in operation.arguments.items()}
        if folding := FOLDINGS.get(operation.operator):
            try:
                if (folded := folding(**_converted(folding, arguments))) is not None:
                    return folded
            except (NotNumbersError, NotConstantError):
                pass
        translation = OPERATORS[operation.operator].translation
        return translation(**_converted(translation, arguments))

    def _detached(self, value: Value, operand: Traced | Numbers) -> Any:
        if value not in self._stopped or isinstance(operand, Numbers) or value.is_array:
            return operand
        detached = Traced(operand.detach().node, self.trace, operand.declared, operand.doubts)
        doubts.note_type(detached)
        return detached

    def _look_up(self, value: Value) -> Traced | Numbers:
        if self.trace.is_exact and value in self._exact_values:
            return self._exact_values[value]
        return self.values[value]

    def _bind_results(
        self, operation: Operation, returned: Any, operands: dict[Value, Any]
    ) -> None:
        assert operation.operator is not None
        may_give_scalar = OPERATORS[operation.operator].may_give_scalar
        results = returned if isinstance(returned, tuple) else (returned,)
        for position, values in enumerate(operation.results):
            result = results[position] if position < len(results) else None
            if not values:
                continue
            if result is None:
                problem = f"result {position + 1} of {operation.type}"
                self._bind_lacking(values, operation, [problem])
                continue
            if isinstance(result, Several):
                result = [result.sequence[index] for index in range(len(values))]
            elements = result if isinstance(result, list) else [result]
            for value, element in zip(values, elements, strict=True):
                if may_give_scalar and value.shape == (1,):
                    element = _as_vector(element)
                if not isinstance(element, Numbers):
                    element = self._typed(
                        element, value, doubts.inherited(operation, value, operands)
                    )
                self._keep(value, element)

    def _typed(self, result: Traced, value: Value, inherited: Doubt) -> Traced:
        found, known = result.doubts | inherited, result.declared
        if known is not None and known.shape is not None and doubts.differences(known, value):
            # It is a copy. An old file declares a variable once, whatever is copied to it.
            presumed = doubts.with_type_of(known, value)
        elif found & (Doubt.RANK | Doubt.DTYPE):
            presumed = doubts.presumed_type(result, value, found)
        else:
            presumed = value
        return Traced(result.node, self.trace, presumed, found)

    def _keep(self, value: Value, result: Traced | Numbers) -> None:
        if isinstance(result, Traced):
            doubts.note_type(result)
        self.values[value] = result


def _as_vector(result: Any) -> Any:
    if isinstance(result, Numbers):
        return Numbers(result.items, result.dtype)
    # With a rank in doubt, the file's word that it has one element is worth nothing.
    return result if Doubt.RANK in result.doubts else result.reshape(1)


class _Parameter(NamedTuple):
    name: str
    convert: Converter
    has_default: bool
    may_be_none: bool


@functools.cache
def _parameters_of(function: Callable[..., Any]) -> list[_Parameter]:
    return [
        _Parameter(
            each.name,
            converter_for(each.annotation),
            each.default is not each.empty,
            is_optional(each.annotation),
        )
        for each in inspect.signature(function).parameters.values()
    ]


def _converted(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    converted = {}
    for name, convert, has_default, may_be_none in _parameters_of(function):
        argument = arguments.get(name)
        if argument is not None:
            try:
                converted[name] = convert(argument)
            except UnsupportedError as error:
                raise type(error)(f"{name}{error}") from None
        elif not has_default:
            if not may_be_none:
                raise UnsupportedError(f"no {name}")
            converted[name] = None
    return converted
