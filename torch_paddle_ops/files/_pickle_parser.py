"""Parses a pickle into a description of its objects, without building any of them.

A pickle is a program for a stack machine. Python's unpickler imports and calls what that program
names, and a few bad bytes can crash it. This machine only takes notes: each object becomes a Node.
It imports nothing, calls nothing and hashes nothing that comes from the file.
"""

import codecs
import pickletools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ._stream import BadFileError, Stream, damaged

# A tensor takes about 30 instructions, and about 10 objects.
MAX_INSTRUCTIONS = 20_000_000
MAX_OBJECTS = 2_000_000
_MAX_NAME_LENGTH = 1000

TUPLE, LIST, DICT = "builtins.tuple", "builtins.list", "builtins.dict"
SET, FROZENSET, BYTEARRAY = "builtins.set", "builtins.frozenset", "builtins.bytearray"

_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_TUPLE": TUPLE, "EMPTY_LIST": LIST, "EMPTY_DICT": DICT, "EMPTY_SET": SET}
_FROM_MARK = {"TUPLE": TUPLE, "LIST": LIST, "FROZENSET": FROZENSET}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# The instructions that push their own argument.
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "STRING"),
}
# What Python 2 and NumPy 1 called the modules that matter here.
_OLD_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


@dataclass(eq=False, slots=True)
class Node:
    """How a pickle would build an object: call `name` with `args`, then add the rest.

    Numbers, strings, bytes and None stand for themselves. Nodes may be shared, and form cycles.
    """

    name: str
    args: Sequence[Any] | None = ()  # None where the object is the class or function itself
    items: list[Any] = field(default_factory=list)  # of a tuple, a list or a set
    entries: list[Any] = field(default_factory=list)  # of a dict: key, value, key, value
    state: Any = None


def is_tuple(value: Any) -> bool:
    """Whether this is a tuple that the pickle spells out, rather than makes by a call."""
    return isinstance(value, Node) and value.name == TUPLE and value.args == ()


def parse(stream: Stream) -> Any:
    """Reads one pickle, and not a byte more."""
    machine = _Machine()
    try:
        for _ in range(MAX_INSTRUCTIONS):
            name, argument = _read_instruction(stream)
            if name == "STOP":
                return machine.result()
            machine.execute(name, argument)
    except (IndexError, KeyError):
        raise damaged(f"the instruction before byte {stream.position} lacks an operand") from None
    except ValueError as error:
        raise damaged(f"{error!s:.100}, before byte {stream.position}") from None
    raise BadFileError(
        f"has more than {MAX_INSTRUCTIONS:,} pickle instructions, which is the limit"
    )


def _read_instruction(stream: Stream) -> tuple[str, Any]:
    opcode = _OPCODES.get(stream.read(1))
    if opcode is None:
        raise ValueError("an unknown instruction")
    if opcode.arg is None:
        return opcode.name, None
    if opcode.name == "STRING":
        # Python 2 kept an array's bytes in such a string, and pickletools takes only ASCII.
        without_quotes = stream.readline()[1:-2]
        return opcode.name, codecs.decode(without_quotes, "unicode_escape")
    if opcode.name in ("GLOBAL", "INST"):
        return opcode.name, [stream.readline()[:-1].decode() for _ in ("module", "name")]
    if opcode.name == "BYTEARRAY8":
        return opcode.name, pickletools.read_bytes8(stream)  # type: ignore[arg-type]
    return opcode.name, opcode.arg.reader(stream)  # type: ignore[arg-type]


class _Machine:
    """pickletools documents each instruction."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.stacks_below_marks: list[list[Any]] = []
        self.memo: dict[str, Any] = {}  # by str(index), since chosen integers can all hash alike
        self.objects = 0

    def result(self) -> Any:
        if len(self.stack) != 1 or self.stacks_below_marks:
            raise ValueError("an end in the middle of an object")
        return self.stack[0]

    def execute(self, name: str, argument: Any) -> None:
        match name:
            case _ if name in _LITERALS:
                self.stack.append(argument)
            case _ if name in _CONSTANTS:
                self.stack.append(_CONSTANTS[name])
            case "MEMOIZE":
                self.memo[str(len(self.memo))] = self.stack[-1]
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self.memo[str(argument)] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                self.stack.append(self.memo[str(argument)])
            case "MARK":
                self._count_object()
                self.stacks_below_marks.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._pop_to_mark()
            case "DUP":
                self.stack.append(self.stack[-1])
            case "APPEND":
                self._add_items(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._add_items(self._pop_to_mark())
            case "SETITEM":
                self._add_entries(self._pop(2))
            case "SETITEMS":
                self._add_entries(self._pop_to_mark())
            case "BUILD":
                state = self.stack.pop()
                self._top_node().state = state
            case "PROTO" | "FRAME":
                pass  # neither changes what the instructions mean
            case _:
                self._count_object()
                value = self._create(name, argument)
                self.stack.append(value)

    def _count_object(self) -> None:
        """One byte of a pickle can make an object that takes hundreds here."""
        self.objects += 1
        if self.objects > MAX_OBJECTS:
            raise BadFileError(f"has more than {MAX_OBJECTS:,} objects, which is the limit")

    def _create(self, name: str, argument: Any) -> Any:
        match name:
            case _ if name in _EMPTY:
                return Node(_EMPTY[name])
            case _ if name in _FROM_MARK:
                return Node(_FROM_MARK[name], items=self._pop_to_mark())
            case _ if name in _SHORT_TUPLES:
                return Node(TUPLE, items=self._pop(_SHORT_TUPLES[name]))
            case "DICT":
                return Node(DICT, entries=self._pop_to_mark())
            case "BYTEARRAY8":
                return Node(BYTEARRAY, args=[argument])
            case "GLOBAL":
                return Node(_full_name(*argument), args=None)
            case "STACK_GLOBAL":
                return Node(_full_name(*self._pop(2)), args=None)
            case "REDUCE" | "NEWOBJ":
                return _call(*self._pop(2))
            case "NEWOBJ_EX":
                function, args, _keywords = self._pop(3)
                return _call(function, args)
            case "INST":
                return Node(_full_name(*argument), args=self._pop_to_mark())
            case "OBJ":
                function, *args = self._pop_to_mark()
                return _call(function, Node(TUPLE, items=args))
        # Persistent ids, extension codes and separate buffers all refer to data outside the file.
        raise ValueError(f"the instruction {name}, which paddle.save never writes")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.stacks_below_marks.pop()
        return items

    def _top_node(self) -> Node:
        node = self.stack[-1]
        if not isinstance(node, Node) or is_tuple(node):
            raise ValueError("a change to a value that cannot be changed")
        return node

    def _add_items(self, items: list[Any]) -> None:
        self._top_node().items.extend(items)

    def _add_entries(self, entries: list[Any]) -> None:
        self._top_node().entries.extend(entries)


def _full_name(module: Any, name: Any) -> str:
    if not all(isinstance(part, str) and len(part) <= _MAX_NAME_LENGTH for part in (module, name)):
        raise ValueError("a class without a proper name")
    return f"{_OLD_MODULES.get(module, module)}.{name}"


def _call(function: Any, args: Any) -> Node:
    if not isinstance(function, Node) or not is_tuple(args):
        raise ValueError("a call without a function or without arguments")
    match function.name, args.items:
        # Protocols 0 and 1 make every instance through this helper.
        case "copyreg._reconstructor", [Node() as cls, _base, contents]:
            return Node(cls.name, args=[] if contents is None else [contents])
    return Node(function.name, args=args.items)
