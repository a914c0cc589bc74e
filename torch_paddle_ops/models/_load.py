"""Opens an exported Paddle model as a torch module, without Paddle."""

import difflib
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..files._stream import BadFileError

if TYPE_CHECKING:
    from .graph import Graph, Value
    from .model import Model


def load_model(path: str | os.PathLike[str], *, outputs: Sequence[str] | None = None) -> "Model":
    """An exported Paddle model as a torch module, in eval mode and built from torch's own layers.

    It needs no Paddle, never uses the network, and runs nothing that the files hold.

    Args:
        path: A folder, a tar of one, a graph file, or the prefix that ``paddle.jit.load`` takes.
        outputs: The names of the values at which to cut the graph. What they do not need is
            dropped. ``python -m torch_paddle_ops show PATH`` lists the names.

    Raises:
        ValueError: If a file is damaged or of another kind, or the graph needs what we lack.

    Example:
        >>> model = load_model("classifier")
        >>> model.input_names, model(torch.rand(2, 3, 32, 32)).shape
        (['image'], torch.Size([2, 4]))
    """
    # Imported here, so that the translations do not slow down the package's own import.
    from .build.module import build_model
    from .read.export import open_export
    from .read.weights import read_weights

    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load_model: path should be a path, but got {path!r:.80}")
    is_list = isinstance(outputs, list | tuple) and all(isinstance(name, str) for name in outputs)
    if outputs is not None and not (is_list and outputs):
        raise TypeError(f"load_model: outputs should be a list of names, but got {outputs!r:.80}")
    try:
        with open_export(Path(os.fsdecode(path))) as export:
            graph = export.read_graph()
            cut = None if outputs is None else _find_values(graph, outputs)
            return build_model(graph, cut, functools.partial(read_weights, export, graph.stored))
    except BadFileError as error:
        raise ValueError(f"load_model: {error.file_name} {error}") from None


def _find_values(graph: "Graph", names: Sequence[str]) -> list[tuple[str, "Value"]]:
    values = graph.values_by_name()
    for name in names:
        if name not in values:
            similar = difflib.get_close_matches(name, values)
            hint = f"; similar names are {similar}" if similar else ""
            raise BadFileError(
                f"has no value {name!r}{hint}. `python -m torch_paddle_ops show PATH` lists them"
            )
    return [(name, values[name]) for name in names]
