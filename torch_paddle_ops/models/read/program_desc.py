"""Reads ProgramDesc, the protobuf format of Paddle 1 and 2."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from google.protobuf.message import DecodeError

from ..._core.warning import warn
from ...files._records import DTYPES
from ...files._stream import BadFileError, damaged
from ..graph import Block, Graph, Operation, Place, Shape, Stored, Value
from ..registry import BY_OLD_NAME, Old, Operator
from .attributes import has_no_effect
from .program_messages import ATTRIBUTE_FIELDS, SCALAR_FIELDS, Program
from .scope import Scope, SharedMemory, check_stored, declared_shape, like

_FIRST_UNKNOWN_VERSION = 3_004_000
_PADDLE_1 = range(1_000_000, 2_000_000)

# Kinds of variable.
_TENSOR, _ARRAY = 7, 13
_WITHOUT_RECORD = (9, 10, 15, 17)  # feed, fetch, reader and raw

_UNUSED = "@EMPTY@"  # in a slot, in place of a variable

Message = Any


def read_program_desc(data: bytes) -> Graph:
    try:
        program = Program.FromString(data)
    except DecodeError:
        program = None
    if program is None or not program.blocks:
        raise BadFileError(
            "is not a graph that can be read. It is cut short or damaged, or it is encrypted, and "
            "must be decrypted with its key first"
        )
    if program.version.number >= _FIRST_UNKNOWN_VERSION:
        warn(
            f"load_model: the graph has format version {program.version.number}, which is newer "
            "than any that is known. Compare the model's outputs with Paddle's."
        )
    return _Reader(program).read()


class _Reader:
    def __init__(self, program: Message) -> None:
        self.blocks = program.blocks
        self.version = program.version.number
        self.declared = [_variables_of(block, index) for index, block in enumerate(program.blocks)]
        self.unread_blocks = set(range(len(program.blocks)))
        self.open_blocks: list[int] = []  # the one being read, last, and those around it
        self.inputs: list[tuple[int, Value]] = []
        self.outputs: list[tuple[int, str, Value]] = []
        self.shared = SharedMemory()

    def read(self) -> Graph:
        scope, stored = Scope(), self.stored_variables()
        for each in stored:
            scope.define(each.name, each)
        self.read_block(0, scope)
        if not self.outputs:
            raise BadFileError(
                "has no outputs. It is cut short, or is a program for training and not an export"
            )
        _open_sizes_of_overwritten(self.inputs, scope)
        _number_earlier_values(scope.operations)
        inputs = [value for _, value in sorted(self.inputs, key=lambda each: each[0])]
        outputs = [(name, value) for _, name, value in sorted(self.outputs, key=lambda o: o[0])]
        return Graph(inputs, stored, scope.operations, outputs)

    def stored_variables(self) -> list[Stored]:
        found = {}
        for variables in self.declared:
            for name, (variable, place) in variables.items():
                if variable.persistable and variable.type.kind not in _WITHOUT_RECORD:
                    value = _declared_value(name, variable, place)
                    found[name] = Stored(name, value.dtype, value.shape, place=place)
                    check_stored(found[name])
        return [found[name] for name in sorted(found)]

    def read_block(self, index: Any, scope: Scope) -> None:
        # A block that two operators shared could make the graph grow exponentially.
        if type(index) is not int or index not in self.unread_blocks:
            raise damaged("an operator's block is missing, or is used twice")
        self.unread_blocks.remove(index)
        self.open_blocks.append(index)
        for name, (variable, _) in self.declared[index].items():
            if variable.type.kind == _ARRAY and not variable.persistable:  # which starts empty
                results = [[self.write(name, scope)]]
                scope.operations.append(Operation("variable", "create_array", {}, results))
        for position, message in enumerate(self.blocks[index].operators):
            self.read_node(_Node(message, ("blocks", index, "operators", position)), scope)
        self.open_blocks.pop()

    def read_node(self, node: "_Node", scope: Scope) -> None:
        if node.type == "feed":
            value = self.write(node.only_output("Out"), scope)
            if self.version in _PADDLE_1 and value.shape and len(value.shape) == 4:
                value.shape = _with_open_image_size(value.shape)
            self.inputs.append((node.column(), value))
        elif node.type == "fetch":
            name = node.only_input("X")
            self.outputs.append((node.column(), name, self.read_variable(name, scope)))
        elif node.type == "while":
            self.read_loop(node, scope)
        elif node.type in ("conditional_block", "conditional_block_infer"):
            self.read_branch(node, scope)
        elif node.type == "select_input":
            self.read_selection(node, scope)
        elif self.name_array_operator(node) in BY_OLD_NAME:
            self.read_operation(node, *BY_OLD_NAME[node.type], scope)
            self.follow_shared_memory(node, scope)
        else:
            arguments = {slot: self.read_all(names, scope) for slot, names in node.inputs.items()}
            results = [self.write_all(names, scope) for names in node.outputs.values()]
            scope.operations.append(
                Operation(node.type, None, arguments, results, place=node.place)
            )

    def name_array_operator(self, node: "_Node") -> str:
        """Gives the operators on arrays the form that all others have, and returns the type."""
        if node.type == "write_to_array":
            node.inputs["Array"] = node.outputs.get("Out", [])
        elif node.type in ("slice", "assign"):
            names = [name for slot in ("Input", "X") for name in node.inputs.get(slot, [])]
            if any(self.declaration(name).is_array for name in names):
                node.type += " of an array"
        return node.type

    def read_operation(self, node: "_Node", operator: Operator, old: Old, scope: Scope) -> None:
        slots = {_plain(slot): slot for slot in node.inputs}
        arguments: dict[str, Any] = dict(old.defaults)
        attribute_places = {}
        known = {*old.ignores, *operator.ignores}
        for parameter in operator.parameters:
            sources = old.sources.get(parameter) or [slots.get(_plain(parameter), ""), parameter]
            known.update(sources)
            for source in sources:
                if (found := self.read_source(node, source, scope)) is not None:
                    arguments[parameter] = found
                    if source not in node.inputs:
                        attribute_places[parameter] = node.place_of_attribute(source)
                    break

        problems = [f"{node.type} with the input {slot:.40}" for slot in node.inputs.keys() - known]
        for name, value in node.attributes.items():
            if name not in known and not has_no_effect(name, value):
                problems.append(f"{node.type} with {name:.40}={value!r:.40}")
        if old.adjust:
            try:
                old.adjust(arguments, self.version)
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                problems.append(f"{node.type} with invalid attributes ({error!s:.80})")

        results = [self.write_all(node.outputs.get(slot, []), scope) for slot in old.outputs]
        # Of the other outputs, those that update an input are statistics, and stay as they are.
        read_names = {name for names in node.inputs.values() for name in names}
        for slot, names in node.outputs.items():
            if slot not in old.outputs:
                results.append(self.write_all([n for n in names if n not in read_names], scope))
        scope.operations.append(
            Operation(
                node.type,
                operator.name,
                arguments,
                results,
                [],
                problems,
                node.place,
                attribute_places,
            )
        )

    def follow_shared_memory(self, node: "_Node", scope: Scope) -> None:
        read_names = [name for names in node.inputs.values() for name in names]
        for name in node.outputs.get("Out", []):
            if node.type == "share_data" and read_names:
                self.shared.share(read_names[0], name)
            elif name in read_names:
                for other in filter(scope.find, self.shared.others(name)):
                    self.bind(str(other), scope.read(name), scope)

    def read_source(self, node: "_Node", source: str, scope: Scope) -> Any:
        """An input slot or an attribute, or None if the node has neither."""
        if source in node.inputs:
            return self.read_all(node.inputs[source], scope)
        value = node.attributes.get(source)
        return self.read_all(value.names, scope) if isinstance(value, _Variables) else value

    def read_loop(self, node: "_Node", scope: Scope) -> None:
        condition_name = node.only_input("Condition")
        condition, body = self.read_variable(condition_name, scope), Scope(scope)
        self.read_block(node.attributes.get("sub_block"), body)
        block, written = body.as_loop_body(body.read(condition_name))
        self.add_control_flow(node, "while", condition, [block], written, scope)

    def read_branch(self, node: "_Node", scope: Scope) -> None:
        """An `if` with no `else`. What it writes is picked afterwards by select_input."""
        condition, branch = self.read_variable(node.only_input("Cond"), scope), Scope(scope)
        self.read_block(node.attributes.get("sub_block"), branch)
        blocks, written = Scope.as_branches((branch, []), (Scope(scope), []))
        operation = self.add_control_flow(node, "if", condition, blocks, written, scope)
        if not node.attributes.get("is_scalar_condition"):
            operation.problems.append(f"{node.type} with is_scalar_condition=False")

    def read_selection(self, node: "_Node", scope: Scope) -> None:
        """It becomes an `if` whose blocks only hand on one value each."""
        mask = self.read_variable(node.only_input("Mask"), scope)
        choices = self.read_all(node.inputs.get("X", []), scope)
        blocks = []
        for choice in reversed(choices):
            argument = like(choice)
            blocks.append(Block([choice], [argument], [], [argument]))
        operation = self.add_control_flow(
            node, "if", mask, blocks, [node.only_output("Out")], scope
        )
        if len(choices) != 2:
            operation.problems.append(f"select_input with {len(choices)} inputs")

    def add_control_flow(
        self,
        node: "_Node",
        operator: str,
        condition: Value,
        blocks: list[Block],
        written: list[Hashable],
        scope: Scope,
    ) -> Operation:
        results = [[self.write(str(name), scope)] for name in written]
        operation = Operation(
            node.type, operator, {"condition": condition}, results, blocks, place=node.place
        )
        scope.operations.append(operation)
        return operation

    def declaration(self, name: str) -> Value:
        """A new value of the variable's type."""
        for index in reversed(self.open_blocks):
            if name in self.declared[index]:
                return _declared_value(name, *self.declared[index][name])
        return Value(name)

    def read_variable(self, name: str, scope: Scope) -> Value:
        if found := scope.find(name):
            return found
        # Paddle lets an operator take a variable that nothing has written, if it never reads it.
        value = like(self.declaration(name))
        problem = f"the variable {name!r:.80}, which nothing writes"
        scope.operations.append(Operation("variable", None, {}, [[value]], [], [problem]))
        return value

    def read_all(self, names: list[str], scope: Scope) -> list[Value]:
        return [self.read_variable(name, scope) for name in names]

    def write(self, name: str, scope: Scope) -> Value:
        value = self.declaration(name)
        self.bind(name, value, scope)
        return value

    def bind(self, name: str, value: Value, scope: Scope) -> None:
        if name in self.declared[self.open_blocks[-1]] or not self.is_declared(name):
            scope.define(name, value)
        else:
            scope.define_outer(name, value)

    def is_declared(self, name: str) -> bool:
        return any(name in self.declared[index] for index in self.open_blocks)

    def write_all(self, names: list[str], scope: Scope) -> list[Value]:
        return [self.write(name, scope) for name in names]


class _Variables:
    """An attribute that holds tensors."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __repr__(self) -> str:
        return "a tensor"


class _Node:
    """An operator's message, in plain Python. Empty slots are left out."""

    def __init__(self, message: Message, place: Place) -> None:
        self.place = place
        self.type = _text(message.type)
        self.inputs = _slots(message.inputs)
        self.outputs = _slots(message.outputs)
        self.attributes: dict[str, Any] = {}
        self._positions: dict[str, int] = {}
        for position, each in enumerate(message.attributes):
            name = _text(each.name)
            if name != "op_callstack":  # which is most of the file
                self.attributes[name] = _attribute_value(each)
                self._positions[name] = position

    def place_of_attribute(self, name: str) -> Place:
        return (*self.place, "attributes", self._positions[name])

    def only_input(self, slot: str) -> str:
        return self._only(self.inputs, slot)

    def only_output(self, slot: str) -> str:
        return self._only(self.outputs, slot)

    def _only(self, slots: dict[str, list[str]], slot: str) -> str:
        if len(slots.get(slot, [])) != 1:
            raise damaged(f"{self.type} should have one variable as its {slot}")
        return slots[slot][0]

    def column(self) -> int:
        """The position of a feed among the inputs, or of a fetch among the outputs."""
        column = self.attributes.get("col")
        if not isinstance(column, int):
            raise damaged(f"a {self.type} has no position")
        return column


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _slots(messages: Message) -> dict[str, list[str]]:
    slots = {_text(each.name): [_text(name) for name in each.variables] for each in messages}
    return {slot: names for slot, names in slots.items() if names and names != [_UNUSED]}


def _with_open_image_size(shape: Shape) -> Shape:
    """Paddle 1's models declare the size that they were trained at, and are run at others."""
    has_channels_first = shape[1] in (1, 3)
    return (*shape[:2], None, None) if has_channels_first else shape


def _variables_of(block: Message, index: int) -> dict[str, tuple[Message, Place]]:
    return {
        _text(variable.name): (variable, ("blocks", index, "variables", position))
        for position, variable in enumerate(block.variables)
    }


def _declared_value(name: str, variable: Message, place: Place) -> Value:
    kind = variable.type.kind
    if kind not in (_TENSOR, _ARRAY):
        return Value(name, place=place)
    declared = variable.type.tensor if kind == _TENSOR else variable.type.array
    return Value(
        name,
        DTYPES.get(declared.description.dtype),
        declared_shape(declared.description.sizes),
        is_array=kind == _ARRAY,
        is_ragged=declared.lod_level > 0,
        place=place,
    )


def _attribute_value(attribute: Message) -> Any:
    if attribute.type not in range(len(ATTRIBUTE_FIELDS)):
        raise damaged(f"an attribute has the type {attribute.type}")
    field = ATTRIBUTE_FIELDS[attribute.type]
    value = getattr(attribute, field.name)
    items = list(value) if field.repeated else [value]
    if field.type == "bytes":
        items = [_text(item) for item in items]
    elif field.type == "Scalar":
        items = [_scalar_value(item) for item in items]
    if field.name in ("variable", "variables"):
        return _Variables(items)
    return items if field.repeated else items[0]


def _scalar_value(scalar: Message) -> Any:
    """A complex number comes back as text, which no translation accepts."""
    return (
        getattr(scalar, SCALAR_FIELDS[scalar.type]) if scalar.type in SCALAR_FIELDS else "complex"
    )


def _open_sizes_of_overwritten(inputs: list[tuple[int, Value]], scope: Scope) -> None:
    """A variable is declared with the shape that was written last, which a loop may have grown."""
    for _, value in inputs:
        if value.shape is not None and scope.find(value.name) is not value:
            value.shape = (None,) * len(value.shape)


def _number_earlier_values(operations: list[Operation]) -> None:
    """A variable's name means its last value. The one before that becomes name#1, and so on."""
    later_writes: Counter[str] = Counter()
    for operation in reversed(operations):
        for value in operation.values_made():
            name = value.name
            if later_writes[name]:
                value.name = f"{name}#{later_writes[name]}"
            later_writes[name] += 1
