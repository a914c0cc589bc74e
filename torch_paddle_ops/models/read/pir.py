"""Reads Paddle 3's format, in which its intermediate representation (PIR) is written as JSON."""

import json
import keyword
import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch

from ..._core.warning import warn
from ...files._stream import BadFileError, damaged
from ..graph import Graph, Operation, Place, Stored, Value
from ..registry import BY_NEW_NAME
from .attributes import has_no_effect
from .scope import Scope, SharedMemory, check_stored, declared_shape, like

_NEWEST_VERSION = 4
_ABSENT = 0  # the id of an optional operand that is left out

_ELEMENT_TYPES = {
    "0.t_bool": torch.bool,
    "0.t_ui8": torch.uint8,
    "0.t_i8": torch.int8,
    "0.t_i16": torch.int16,
    "0.t_i32": torch.int32,
    "0.t_i64": torch.int64,
    "0.t_f16": torch.float16,
    "0.t_bf16": torch.bfloat16,
    "0.t_f32": torch.float32,
    "0.t_f64": torch.float64,
    "0.t_c64": torch.complex64,
    "0.t_c128": torch.complex128,
    "0.t_f8e4m3fn": torch.float8_e4m3fn,
    "0.t_f8e5m2": torch.float8_e5m2,
}
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}

# An operator whose name ends in _ writes its first result over its first operand, except these.
# None is for those that update only their statistics, which inference leaves alone.
_OVERWRITTEN_OPERAND = {
    "where_": 1,
    "assign_out_": 1,
    "batch_norm_": None,
    "sync_batch_norm_": None,
    "rnn_": None,
    "quantize_linear_": None,
    "dequantize_linear_": None,
    "fake_quantize_moving_average_abs_max_": None,
    "fake_quantize_dequantize_moving_average_abs_max_": None,
    "fake_quantize_range_abs_max_": None,
    "share_data_": None,  # which changes nothing, and is how detach() is written
}

Json = Any


def read_pir(data: bytes) -> Graph:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        raise BadFileError("is cut short or damaged, since it is not whole JSON") from None
    match document:
        case {"base_code": {"magic": "pir", "version": int() as version}, "program": program}:
            if version > _NEWEST_VERSION:
                warn(
                    f"load_model: the graph has format version {version}, and the newest that is "
                    f"known is {_NEWEST_VERSION}. Compare the model's outputs with Paddle's."
                )
        case _:
            raise BadFileError("is JSON, but not the graph of a Paddle model")
    try:
        return _Reader().read(program)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise damaged(f"its graph has a wrong structure: {error!r}") from None


class _Reader:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.stored: dict[str, Stored] = {}
        self.outputs: list[tuple[int, str, Value]] = []
        self.type_counts: Counter[str] = Counter()
        # The ids that are lists of tensors, with the variable of each element.
        self.lists: dict[int, list[Hashable]] = {}
        # The results of in-place operators, with the variable that each is another name for.
        self.aliases: dict[int, Hashable] = {}
        self.shared = SharedMemory()

    def read(self, program: Json) -> Graph:
        scope = Scope()
        self.read_region(program, ("program",), 0, scope)
        outputs = [(name, value) for _, name, value in sorted(self.outputs, key=lambda o: o[0])]
        stored = [self.stored[name] for name in sorted(self.stored)]
        return Graph(self.inputs, stored, scope.operations, outputs)

    def read_region(
        self, owner: Json, owners_place: Place, index: int, scope: Scope
    ) -> list[Value]:
        """Returns what its one block yields."""
        for position, node in enumerate(_only_block(owner["regions"][index])["ops"]):
            place = (*_place_of_block(owners_place, index), "ops", position)
            match node["#"]:
                case "p":
                    self.read_parameter(node, place, scope)
                case "1.data" | "1.feed":
                    self.read_input(node, place, scope)
                case "1.fetch":
                    attributes = _attributes(node)
                    (value,) = self.operands(node, scope)
                    self.outputs.append((attributes["col"], _text(attributes["name"]), value))
                case "0.combine":
                    self.lists[node["O"][0]["%"]] = [self.variable(each) for each in node["I"]]
                case "0.split":
                    elements = self.lists[node["I"][0]["%"]]
                    for result, element in zip(node["O"], elements, strict=True):
                        scope.define(result["%"], scope.read(element))
                case "0.slice":
                    element = self.lists[node["I"][0]["%"]][_attributes(node)["index"]]
                    scope.define(node["O"][0]["%"], scope.read(element))
                case "0.shadow_output":
                    pass  # it only names a value for Paddle's executor
                case "2.yield":
                    return self.operands(node, scope)
                case "1.while":
                    self.read_loop(node, place, scope)
                case "1.if":
                    self.read_branches(node, place, scope)
                case "1.select_input":
                    self.read_selection(node, place, scope)
                case _:
                    self.read_operation(node, place, scope)
        return []

    def read_parameter(self, node: Json, place: Place, scope: Scope) -> None:
        _, is_parameter, _, name = node["A"][:4]
        is_persistable, stops_gradient, is_trainable = node.get("OA", [1, 0, 1])[:3]
        value = _declared_value(_text(name), node["O"]["TT"], (*place, "O", "TT"))
        if is_persistable:
            value = self.store(value, bool(is_parameter), bool(is_trainable and not stops_gradient))
        else:  # such as the state of an RNN's dropout, which no translation reads
            problem = "a parameter that has no stored value"
            scope.operations.append(Operation("parameter", None, {}, [[value]], [], [problem]))
        scope.define(node["O"]["%"], value)

    def read_input(self, node: Json, place: Place, scope: Scope) -> None:
        (result,) = node["O"]
        value = _declared_value(
            _text(_attributes(node)["name"]), result["TT"], (*place, "O", 0, "TT")
        )
        if any(_attributes(node, "OA").get("persistable", [])):
            value = self.store(value, is_parameter=False, is_trainable=False)
        else:
            self.inputs.append(value)
        scope.define(result["%"], value)

    def store(self, value: Value, is_parameter: bool, is_trainable: bool) -> Stored:
        """A name that is repeated has one record."""
        stored = Stored(
            value.name,
            value.dtype,
            value.shape,
            place=value.place,
            is_parameter=is_parameter,
            is_trainable=is_trainable,
        )
        check_stored(stored)
        return self.stored.setdefault(value.name, stored)

    def read_operation(self, node: Json, place: Place, scope: Scope) -> None:
        # The prefix is the dialect. Paddle's own operators have 1.
        type_name = _text(node["#"]).removeprefix("1.")
        is_in_place = type_name.endswith("_") or type_name == "array_pop"
        operator = BY_NEW_NAME.get(type_name) or BY_NEW_NAME.get(type_name.removesuffix("_"))
        operands, attributes = self.operands(node, scope), _attributes(node)
        results = self.define_results(node, place, type_name.removesuffix("_"), scope)
        if operator is None:
            arguments = {str(position): operand for position, operand in enumerate(operands)}
            operation = Operation(type_name, None, arguments, results, place=place)
        else:
            arguments = dict(zip(operator.operands, operands, strict=False))
            operation = Operation(type_name, operator.name, arguments, results, place=place)
            if any(extra is not None for extra in operands[len(operator.operands) :]):
                operation.problems.append(f"{type_name} with {len(operands)} operands")
            positions = {each["N"]: position for position, each in enumerate(node.get("A", []))}
            for name, value in attributes.items():
                parameter = f"{name}_" if keyword.iskeyword(name) else name
                if parameter in operator.parameters and arguments.get(parameter) is None:
                    arguments[parameter] = value
                    operation.attribute_places[parameter] = (*place, "A", positions[name], "AT")
                elif name not in operator.ignores and not has_no_effect(name, value):
                    operation.problems.append(f"{type_name} with {name:.40}={value!r:.40}")
        struct_name = attributes.get("struct_name")
        operation.struct_name = struct_name if isinstance(struct_name, str) else None
        scope.operations.append(operation)

        position = _OVERWRITTEN_OPERAND.get(type_name, 0)
        if is_in_place and position is not None:
            variable = self.variable(node["I"][position])
            self.aliases[node["O"][0]["%"]] = variable
            for each in [variable, *self.shared.others(variable)]:
                if scope.find(each):  # unless it was local to a block that has ended
                    self.overwrite(each, results[0][0], scope)
        elif type_name.removesuffix("_") == "share_data":
            self.shared.share(self.variable(node["I"][0]), node["O"][0]["%"])

    def read_loop(self, node: Json, place: Place, scope: Scope) -> None:
        condition, *first_values = self.operands(node, scope)
        block, body = _only_block(node["regions"][0]), Scope(scope)
        arguments = []
        for position, argument in enumerate(block["args"]):
            name = self.new_name("loop_variable")
            declared_at = (*_place_of_block(place, 0), "args", position, "TT")
            arguments.append(_declared_value(name, argument["TT"], declared_at))
            body.define(argument["#"], arguments[-1])
        next_condition, *next_values = self.read_region(node, place, 0, body)
        carried = list(zip(first_values, arguments, next_values, strict=True))
        loop_body, written = body.as_loop_body(next_condition, carried)
        results = self.define_results(node, place, "while", scope)
        results += self.define_written(written, scope)
        scope.operations.append(
            Operation("while", "while", {"condition": condition}, results, [loop_body], place=place)
        )

    def read_branches(self, node: Json, place: Place, scope: Scope) -> None:
        (condition,) = self.operands(node, scope)
        if_true, if_false = node["regions"]
        branches = []
        for side, region in enumerate((if_true, if_false)):
            branch = Scope(scope)
            is_empty = not region["blocks"]
            branches.append(
                (branch, [] if is_empty else self.read_region(node, place, side, branch))
            )
        blocks, written = Scope.as_branches(*branches)
        results = self.define_results(node, place, "if", scope) + self.define_written(
            written, scope
        )
        scope.operations.append(
            Operation("if", "if", {"condition": condition}, results, blocks, place=place)
        )

    def read_selection(self, node: Json, place: Place, scope: Scope) -> None:
        """Paddle writes it when it converts a ProgramDesc. It becomes an `if`, as it does there."""
        mask, if_false, if_true = map(self.variable, node["I"])
        sides = [(Scope(scope), choice) for choice in (if_true, if_false)]
        blocks, _ = Scope.as_branches(*((side, [side.read(choice)]) for side, choice in sides))
        arguments = {"condition": scope.read(mask)}
        results = self.define_results(node, place, "select_input", scope)
        scope.operations.append(
            Operation("select_input", "if", arguments, results, blocks, place=place)
        )

    def variable(self, operand: Json) -> Hashable:
        return self.aliases.get(operand["%"], operand["%"])

    def operands(self, node: Json, scope: Scope) -> list[Any]:
        operands: list[Any] = []
        for operand in node["I"]:
            if operand["%"] == _ABSENT:
                operands.append(None)
            elif operand["%"] in self.lists:
                operands.append([scope.read(element) for element in self.lists[operand["%"]]])
            else:
                operands.append(scope.read(self.variable(operand)))
        return operands

    def new_name(self, type_name: str) -> str:
        """The file names no values, so each is named after its operator, as in conv2d_3."""
        self.type_counts[type_name] += 1
        return f"{type_name}_{self.type_counts[type_name] - 1}"

    def define_results(
        self, node: Json, place: Place, type_name: str, scope: Scope
    ) -> list[list[Value]]:
        name = self.new_name(type_name)
        results, count = [], 0
        for position, result in enumerate(node["O"]):
            number, declared = result["%"], result["TT"]
            declared_at = (*place, "O", position, "TT")
            variables, types, places = [number], [declared], [declared_at]
            if declared["#"] == "0.t_vec":
                types = declared["D"]
                variables = self.lists[number] = [(number, i) for i in range(len(types))]
                places = [(*declared_at, "D", i) for i in range(len(types))]
            values = []
            for variable, *declaration in zip(variables, types, places, strict=True):
                values.append(_declared_value(f"{name}.{count}" if count else name, *declaration))
                scope.define(variable, values[-1])
                count += 1
            results.append(values)
        marks = _attributes(node, "OA").get("stop_gradient", [])
        for values, mark in zip(results, marks, strict=False):
            for value in values:
                value.stops_gradient = mark is True
        return results

    def define_written(self, variables: list[Hashable], scope: Scope) -> list[list[Value]]:
        """The values that variables have after a block has written them in place."""
        results = []
        for variable in variables:
            results.append([like(scope.read(variable))])
            self.overwrite(variable, results[-1][0], scope)
        return results

    def overwrite(self, variable: Hashable, value: Value, scope: Scope) -> None:
        if scope.has_captured(variable):
            scope.define_outer(variable, value)
        else:
            scope.define(variable, value)


def _only_block(region: Json) -> Json:
    (block,) = region["blocks"]
    return block


def _place_of_block(owners_place: Place, region: int) -> Place:
    return (*owners_place, "regions", region, "blocks", 0)


def _text(value: Json) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is no string")
    return value


def _declared_value(name: str, declared: Json, place: Place) -> Value:
    if declared["#"] not in ("0.t_dtensor", "1.t_dense_tensor_array"):
        return Value(name, place=place)
    element_type, sizes, _layout, *lod_and_offset = declared["D"]
    return Value(
        name,
        _ELEMENT_TYPES.get(element_type["#"]),
        declared_shape(sizes),
        is_array=declared["#"] == "1.t_dense_tensor_array",
        is_ragged=bool(lod_and_offset and lod_and_offset[0]),
        place=place,
    )


def _attributes(node: Json, key: str = "A") -> dict[str, Any]:
    return {_text(each["N"]): _attribute_value(each["AT"]) for each in node.get(key, [])}


def _attribute_value(attribute: Json) -> Any:
    if "VD" in attribute:
        return _NOT_FINITE[attribute["VD"]]
    data = attribute.get("D")
    if attribute["#"] == "0.a_array":
        return [_attribute_value(element) for element in data]
    if attribute["#"] == "1.a_scalar":
        _dtype, value = data[:2] if len(data) == 2 else (None, data)
        return value
    if attribute["#"] in ("0.a_c64", "0.a_c128"):
        return complex(*data)
    return data
