"""Builds values from a parsed pickle: plain containers, arrays and tensors, or placeholders."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._arrays import Array, as_tensor, is_numeric, permute, read_array, read_dtype
from ._pickle_parser import DICT, FROZENSET, LIST, SET, TUPLE, Node, is_tuple
from ._placeholder import Placeholder
from ._stream import BadFileError, damaged

MAX_DEPTH = 100
_MAX_KEYS_WITH_ONE_HASH = 32

ARRAY_FUNCTIONS = ("numpy._core.multiarray._reconstruct", "numpy._core.numeric._frombuffer")
DICTS: dict[str, type[dict[Any, Any]]] = {
    DICT: dict,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": dict,
}

_BUILDING = object()


class Builder:
    """Builds each Node once, so that shared objects stay shared and cost nothing more.

    Args:
        file_size: A pickle can ask for one large object to be copied or hashed any number of
            times. Such work is counted, and limited to a multiple of this.
        arrays_become_tensors: Whether every numeric array does. A tensor that Paddle has marked as
            one always does.
    """

    def __init__(self, file_size: int, *, arrays_become_tensors: bool) -> None:
        self._arrays_become_tensors = arrays_become_tensors
        self._work_left = 8 * file_size + 1_000_000
        self._built: dict[Node, Any] = {}
        self._depth = 0
        self._unfilled: list[tuple[Placeholder, Node]] = []

    def build(self, root: Any) -> Any:
        value = self._value(root)
        # Filled last, so that objects which refer to each other add nothing to the depth.
        while self._unfilled:
            placeholder, node = self._unfilled.pop()
            placeholder.args = tuple(self._values(node.args or ()))
            placeholder.state = self._value(node.state)
            placeholder.items = self._values(node.items)
            self._fill_dict(placeholder.entries, node.entries)
        return value

    def _value(self, node: Any) -> Any:
        value = self._unconverted(node)
        return as_tensor(value) if self._arrays_become_tensors and is_numeric(value) else value

    def _values(self, nodes: Sequence[Any]) -> list[Any]:
        self._charge(len(nodes))
        return [self._value(node) for node in nodes]

    def _unconverted(self, node: Any) -> Any:
        if not isinstance(node, Node):
            return node
        if node not in self._built:
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise BadFileError(
                    f"nests its values more than {MAX_DEPTH} deep, which is the limit"
                )
            self._built[node] = _BUILDING
            self._built[node] = self._create(node)
            self._depth -= 1
        if self._built[node] is _BUILDING:
            raise BadFileError("holds a tuple, a set or an array that contains itself")
        return self._built[node]

    def _create(self, node: Node) -> Any:
        if node.args is None:
            return self._placeholder(node)
        if node.name in DICTS:
            return self._dict(node)
        if node.name == LIST:
            # Known before it is filled, since it may contain itself.
            self._built[node] = values = []
            values.extend(self._values(self._elements(node)))
            return values
        if node.name == TUPLE:
            return self._tuple(node)
        if node.name in (SET, FROZENSET):
            members = self._checked_keys(self._values(self._elements(node)))
            return set(members) if node.name == SET else frozenset(members)
        if node.name in ARRAY_FUNCTIONS:
            return self._array(node)
        return self._call(node)

    def _call(self, node: Node) -> Any:
        """What the few other functions that matter would return."""
        match node.name, node.args:
            case "numpy.dtype", [code, *_]:
                dtype = read_dtype(code, self._value(node.state))
                if dtype is not None:
                    return dtype
            case "numpy._core.multiarray.scalar", [dtype_node, data]:
                dtype = self._value(dtype_node)
                if isinstance(dtype, np.dtype):
                    return read_array(dtype, (), is_fortran=False, data=self._bytes(data))[()]
            case "builtins.eval", ["data", Node(entries=["data", array])]:
                # So Paddle saves the tensor of a static graph: eval("data", {"data": array}).
                value = self._unconverted(array)
                if is_numeric(value):
                    return as_tensor(value)
            case "builtins.complex", [float() as real, float() as imaginary]:
                return complex(real, imaginary)
            case "builtins.bytes" | "_codecs.encode", _:
                return self._bytes(node)
            case "builtins.bytearray", _:
                return bytearray(self._bytes(node))
        return self._placeholder(node)

    def _placeholder(self, node: Node, name: str | None = None) -> Placeholder:
        placeholder = Placeholder(name or node.name)
        self._unfilled.append((placeholder, node))
        return placeholder

    def _elements(self, node: Node) -> list[Any]:
        """Those of a tuple, a list or a set, which may come as the argument of a call."""
        match node.args:
            case []:
                return node.items
            case [Node() as source] if source.name in (TUPLE, LIST):
                return source.items
        raise damaged(f"{node.name} is called with something other than a list")

    def _tuple(self, node: Node) -> Any:
        match self._elements(node):
            # So Paddle saves a tensor that is not in a plain state dict.
            case [str(), array] if is_numeric(value := self._unconverted(array)):
                return as_tensor(value)
        return tuple(self._values(self._elements(node)))

    def _dict(self, node: Node) -> dict[Any, Any]:
        self._built[node] = result = DICTS[node.name]()
        entries = []
        match node.args:
            case [Node(name="builtins.list") as pairs]:  # Python 2's OrderedDict
                self._charge(len(pairs.items))
                if not all(isinstance(pair, Node) and len(pair.items) == 2 for pair in pairs.items):
                    raise damaged("a dict is made from something other than pairs")
                entries = [part for pair in pairs.items for part in pair.items]
        self._fill_dict(result, entries + node.entries)
        return result

    def _fill_dict(self, result: dict[Any, Any], entries: list[Any]) -> None:
        if len(entries) % 2:
            raise damaged("a key of a dict has no value")
        keys = self._checked_keys(self._values(entries[::2]))
        result.update(zip(keys, self._values(entries[1::2]), strict=True))

    def _checked_keys(self, keys: list[Any]) -> list[Any]:
        """Refuses keys that would crash Python, or take it quadratic or exponential time."""
        keys_by_hash: dict[str, int] = {}
        distinct = set()
        for key in keys:
            self._charge_for_hashing([key], depth=0)
            try:
                code = str(hash(key))
                distinct.add(key)  # comparing one of NumPy's values with a tuple can fail too
            except (TypeError, ValueError, OverflowError):
                raise damaged(f"a {type(key).__name__} is used as a key") from None
            keys_by_hash[code] = keys_by_hash.get(code, 0) + 1
            if keys_by_hash[code] > _MAX_KEYS_WITH_ONE_HASH:
                raise damaged("a dict or a set repeats its keys")
        return keys

    def _charge_for_hashing(self, parts: Iterable[Any], depth: int) -> None:
        if depth > MAX_DEPTH:
            raise BadFileError(f"nests a key more than {MAX_DEPTH} deep, which is the limit")
        for part in parts:
            self._charge(1)
            if isinstance(part, tuple | frozenset):
                self._charge_for_hashing(part, depth + 1)
            elif isinstance(part, int):
                self._charge(part.bit_length() // 64)
            elif isinstance(part, str | bytes):
                self._charge(len(part) // 1024)

    def _array(self, node: Node) -> Array | Placeholder:
        state = node.state.items if is_tuple(node.state) else None
        axes = None
        match node.args, state:
            case _, [_version, shape, dtype_node, is_fortran, data]:
                pass
            # Protocol 5 has no state. It gives the order of the dimensions in memory instead.
            case [data, dtype_node, shape, "C" | "F" as order], None:
                is_fortran = order == "F"
            case [data, dtype_node, shape, "K", axes], None:
                is_fortran = False
            case _:
                raise damaged("an array is incomplete")
        dtype = self._value(dtype_node)
        if not isinstance(dtype, np.dtype):
            return self._placeholder(node, name="numpy.ndarray")
        array = read_array(dtype, self._value(shape), bool(is_fortran), self._bytes(data))
        return array if axes is None else permute(array, self._value(axes))

    def _bytes(self, data: Any) -> bytes:
        """Protocols 0 to 2 have no bytes, and neither has Python 2, so they use Latin-1 text."""
        match data:
            case Node(name="builtins.bytes" | "builtins.bytearray", args=[]):
                return b""
            case Node(name="builtins.bytearray", args=[Node(name="_codecs.encode") as encoded]):
                return self._bytes(encoded)
            case Node(
                name="builtins.bytearray" | "_codecs.encode", args=[str() | bytes() as raw, *_]
            ):
                return self._bytes(raw)
            case bytes():
                self._charge(len(data))
                return data
            case str():
                self._charge(len(data))
                try:
                    return data.encode("latin1")
                except UnicodeEncodeError:
                    pass
        raise damaged("the bytes of an array or a string are missing")

    def _charge(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise BadFileError("repeats its contents so often that it would grow far past its size")
