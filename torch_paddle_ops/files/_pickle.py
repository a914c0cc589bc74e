"""Reads the pickle that paddle.save writes, and follows paddle.load in what becomes a tensor."""

import math
from typing import Any

import torch

from ._arrays import as_tensor, check_shape, is_numeric
from ._pickle_builder import ARRAY_FUNCTIONS, DICTS, Builder
from ._pickle_parser import LIST, TUPLE, Node, parse
from ._stream import BadFileError, Stream, damaged

TORCH_FILE = "is a torch checkpoint or another zip archive; read it with torch.load"
_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C  # the first pickle of torch's older format

# Two keys that Paddle adds to a state dict: which values are tensors, and which were cut up.
_NAMES = "StructuredToParameterName@@"
_SLICES = "UnpackBigParamInfor@@"


def read_pickle(stream: Stream) -> Any:
    root = parse(stream)
    if root == _TORCH_MAGIC_NUMBER:
        raise BadFileError(TORCH_FILE)
    # Paddle marks its tensors in one of two ways. If it has used neither, every array is one.
    has_names = isinstance(root, Node) and _NAMES in root.entries[::2]
    is_marked = has_names or _holds_named_array(root)
    saved = Builder(stream.position, arrays_become_tensors=not is_marked).build(root)
    if isinstance(saved, dict):
        _join_slices(saved)
        _convert_named_arrays(saved)
    return saved


def _holds_named_array(root: Any) -> bool:
    """Whether the plain containers hold a pair of a name and an array, which is a saved tensor."""
    seen = set()
    pending = [root]
    while pending:
        node = pending.pop()
        if not isinstance(node, Node) or node in seen or node.name not in (TUPLE, LIST, *DICTS):
            continue
        seen.add(node)
        match node.items:
            case [str(), Node() as array] if node.name == TUPLE and array.name in ARRAY_FUNCTIONS:
                return True
        pending += node.items + node.entries[1::2]
        if node.args:
            pending.append(node.args[0])  # as in tuple(pair)
    return False


def _convert_named_arrays(saved: dict[Any, Any]) -> None:
    names = saved.pop(_NAMES, {})
    try:
        is_complete = isinstance(names, dict) and all(key in saved for key in names)
    except (TypeError, ValueError):  # from comparing one of NumPy's values with a tuple
        is_complete = False
    if not is_complete:
        raise damaged("its table of names does not match its tensors")
    for key in names:
        if is_numeric(saved[key]):
            saved[key] = as_tensor(saved[key])


def _join_slices(saved: dict[Any, Any]) -> None:
    """Protocols 2 and 3 cannot hold 4 GiB at once, so Paddle cuts an array of 1 GiB into slices."""
    tables = saved.pop(_SLICES, {})
    if not isinstance(tables, dict):
        raise damaged("its table of slices is no dict")
    used: set[int] = set()
    joined = {}
    for key, table in list(tables.items()):
        match table:
            case {"OriginShape": tuple() as shape, "slices": [_, *_] as names}:
                slices = [_pop_slice(saved, name, used) for name in names]
            case _:
                raise damaged("its table of slices is incomplete")
        check_shape(shape, slices[0].itemsize)
        if len({part.dtype for part in slices}) > 1 or sum(map(len, slices)) != math.prod(shape):
            raise damaged(f"the slices of an array do not add up to its shape {shape}")
        joined[key] = torch.cat(slices).view(shape)
    saved.update(joined)


def _pop_slice(saved: dict[Any, Any], name: Any, used: set[int]) -> torch.Tensor:
    """`used` holds addresses. Joining one slice many times could take any amount of memory."""
    value: Any = saved.pop(name, None) if isinstance(name, str) else None
    if not (is_numeric(value) or isinstance(value, torch.Tensor)):
        raise damaged("a slice of an array is missing")
    part = as_tensor(value)
    if part.dim() != 1 or part.data_ptr() in used:
        raise damaged("a slice of an array is repeated, or is not flat")
    used.add(part.data_ptr())
    return part
