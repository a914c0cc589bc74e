"""Changes some numbers in a graph's file, in either format, and leaves all else as it is."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...files._index import is_json
from ..graph import Place
from ..read.program_messages import ATTRIBUTE_FIELDS, SCALAR_FIELDS, Program


@dataclass(frozen=True)
class AttributeEdit:
    place: Place
    value: float
    index: int | None = None  # if the attribute is a list
    # A .pdmodel repeats a list of tensors as an attribute: the operator, its name, and the index.
    repeated_at: tuple[Place | None, str, int] | None = None


@dataclass(frozen=True)
class SizeEdit:
    place: Place  # of a value's declaration
    dim: int
    size: int


def edited_graph(
    data: bytes, attributes: Sequence[AttributeEdit], sizes: Sequence[SizeEdit] = ()
) -> bytes:
    if is_json(data):
        return _edited_json(json.loads(data), attributes, sizes)
    program = Program.FromString(data)
    for edit in attributes:
        _edit_message(program, edit)
    for each in sizes:
        _at(program, each.place).type.tensor.description.sizes[each.dim] = each.size
    return program.SerializeToString()


def _at(root: Any, place: Place) -> Any:
    def step(holder: Any, key: str | int) -> Any:
        is_field = isinstance(key, str) and not isinstance(holder, dict)
        return getattr(holder, str(key)) if is_field else holder[key]

    return functools.reduce(step, place, root)


def _edit_message(program: Any, edit: AttributeEdit) -> None:
    _set_attribute(_at(program, edit.place), edit.index, edit.value)
    for each in _at(program, edit.place[:-2]).attributes:
        if each.name == b"str_value" and each.string:  # which overrides a constant's value
            each.string = str(edit.value).encode()
    if edit.repeated_at is not None and (place := edit.repeated_at[0]) is not None:
        _, name, index = edit.repeated_at
        for each in _at(program, place).attributes:
            if each.name == name.encode() and index < len(each.ints) and each.ints[index] != -1:
                each.ints[index] = edit.value


def _set_attribute(attribute: Any, index: int | None, value: float) -> None:
    holder, name = attribute, ATTRIBUTE_FIELDS[attribute.type].name
    if name in ("scalar", "scalars"):
        holder = attribute.scalar if index is None else attribute.scalars[index]
        name, index = SCALAR_FIELDS[holder.type], None
    if index is None:
        setattr(holder, name, type(getattr(holder, name))(value))
    else:
        getattr(holder, name)[index] = value


def _edited_json(
    document: Any, attributes: Sequence[AttributeEdit], sizes: Sequence[SizeEdit]
) -> bytes:
    for edit in attributes:
        _set_json_attribute(_at(document, edit.place), edit.index, edit.value)
    for each in sizes:
        _at(document, each.place)["D"][1][each.dim] = each.size
    if sizes:
        _repeat_types(document["program"], {})
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _set_json_attribute(attribute: Any, index: int | None, value: float) -> None:
    if attribute["#"] == "0.a_array":
        attribute, index = attribute["D"][index], None
    if attribute["#"] == "1.a_scalar":  # a dtype, and then the number
        index = 1
    holder, key = (attribute, "D") if index is None else (attribute["D"], index)
    holder[key] = type(holder[key])(value)


def _repeat_types(owner: Any, types: dict[int, Any]) -> None:
    """Paddle checks that a list or a fetch declares the same types as its operands."""
    blocks = [block for region in owner.get("regions", []) for block in region["blocks"]]
    for block in blocks:
        types |= {each["#"]: each["TT"] for each in block.get("args", [])}
        for node in block["ops"]:
            results = node["O"] if isinstance(node["O"], list) else [node["O"]]
            given = [types.get(each["%"]) for each in node.get("I", [])]
            if node["#"] == "0.combine":
                results[0]["TT"]["D"] = given
            elif node["#"] == "1.fetch":
                results[0]["TT"] = given[0]
            elif node["#"] in ("0.split", "0.slice") and given[0]:
                index = [each["AT"]["D"] for each in node["A"] if each["N"] == "index"]
                elements = [given[0]["D"][index[0]]] if index else given[0]["D"]
                for result, element in zip(results, elements, strict=True):
                    result["TT"] = element
            types |= {each["%"]: each["TT"] for each in results}
            _repeat_types(node, types)
