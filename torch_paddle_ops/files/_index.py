"""The index of a checkpoint that is saved in shards: JSON that gives each tensor's file."""

import json
import posixpath

from ._folders import name_inside
from ._stream import BadFileError, Stream

_MAX_BYTES = 100_000_000
NAMELESS_WEIGHTS = "whose weights have no names in a state dict; open it with load_model"


def is_json(start: bytes) -> bool:
    return start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def read_index(stream: Stream, index_name: str) -> dict[str, str]:
    """The shard of each key, as a name in the folder in which the index is `index_name`."""
    try:
        index = json.loads(stream.read_to_end(limit=_MAX_BYTES))
    except (ValueError, RecursionError):
        raise BadFileError("starts like an index of shards, but is not whole JSON") from None
    match index:
        case {"weight_map": dict() as shards}:
            return {key: _shard_name(shard, index_name) for key, shard in shards.items()}
        case {"program": _}:
            raise BadFileError(f"is an exported model, {NAMELESS_WEIGHTS}")
    raise BadFileError("is JSON, but no index of shards, since it has no weight_map")


def _shard_name(shard: object, index_name: str) -> str:
    name = name_inside(shard) if isinstance(shard, str) else None
    if name is None:
        shown = repr(shard) if isinstance(shard, str) else f"a {type(shard).__name__}"
        raise BadFileError(f"names {shown:.200} as a shard, which is no file inside its folder")
    return posixpath.join(posixpath.dirname(index_name), name)
