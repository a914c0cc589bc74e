"""Opens a Paddle checkpoint, without Paddle."""

import io
import os
from pathlib import Path
from typing import IO, Any

from ._stream import BadFileError


def load(path: str | os.PathLike[str] | IO[bytes], *, member: str | None = None) -> Any:
    """What ``paddle.load`` gives for a checkpoint, with torch tensors.

    It needs no Paddle, and neither imports nor calls anything that the file names. An object of an
    unknown class comes back as a ``Placeholder``.

    Args:
        path: A file from ``paddle.save``, a ``.safetensors`` file or an index of shards; a folder
            or a tar that holds one of those; Paddle 1.x's folder of variables; or a file that is
            open in binary mode.
        member: Which file or subfolder to take, from a folder or a tar with several checkpoints.

    Raises:
        ValueError: If the file is damaged, is of another kind, or is past a limit.

    Example:
        >>> import io, pickle, numpy
        >>> load(io.BytesIO(pickle.dumps({"bias": numpy.ones(2, "float32"), "epoch": 3}, 4)))
        {'bias': tensor([1., 1.]), 'epoch': 3}
    """
    # Imported here, so that protobuf and safetensors do not slow down the package's own import.
    from ._checkpoints import read_open_file, read_path

    if member is not None and not isinstance(member, str):
        raise TypeError(f"load: member should be a string, but got {member!r:.80}")
    try:
        if isinstance(path, str | os.PathLike):
            return read_path(Path(os.fsdecode(path)), member)
        if hasattr(path, "read") and not isinstance(path, io.TextIOBase):
            return read_open_file(path, member)
    except BadFileError as error:
        raise ValueError(f"load: {error.file_name} {error}") from None
    raise TypeError(f"load: path should be a path or a binary file, but got {path!r:.80}")
