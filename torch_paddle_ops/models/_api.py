"""The public functions for exported Paddle models.

Each imports its work when it is called, so that the package's own import stays quick.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from ..files._stream import BadFileError

if TYPE_CHECKING:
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
    from .assemble.loading import load

    is_list = isinstance(outputs, list | tuple) and all(isinstance(name, str) for name in outputs)
    if outputs is not None and not (is_list and outputs):
        raise TypeError(f"load_model: outputs should be a list of names, but got {outputs!r:.80}")
    try:
        model, _ = load(_as_path(path, "load_model: path"), outputs)
    except BadFileError as error:
        raise ValueError(f"load_model: {error.file_name} {error}") from None
    return model


def save_model(
    model: nn.Module, path: str | os.PathLike[str], *, source: str | os.PathLike[str] | None = None
) -> None:
    """Writes a folder that Paddle runs: the graph that was loaded, with the present weights.

    Args:
        model: What ``load_model`` returned. It may be compiled, or wrapped for data parallelism.
        path: A folder that is new or empty.
        source: Where the export that was loaded lies now. It is read only for a model that was cut
            with ``outputs``, and is needed only if it has moved.

    Raises:
        FileExistsError: If ``path`` holds anything.
        ValueError: If a layer has been replaced or folded, or the source is not the same.

    Example:
        >>> save_model(load_model("classifier"), "tuned")
        >>> load_model("tuned").input_names
        ['image']
    """
    from .changes import loaded_model_in
    from .write.for_paddle import write_export

    loaded = loaded_model_in(model, "save_model")
    source_path = None if source is None else _as_path(source, "save_model: source")
    write_export(loaded, _as_path(path, "save_model: path"), source_path)


def optimize_for_inference(model: nn.Module) -> "Model":
    """A faster copy of a loaded model, for eval mode alone, with the same outputs to rounding.

    Args:
        model: What ``load_model`` returned, on the device and in the dtype that it will run in.

    Example:
        >>> fast = optimize_for_inference(load_model("classifier"))
        >>> fast(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 4])
    """
    from .changes import loaded_model_in
    from .optimize import optimize

    return optimize(loaded_model_in(model, "optimize_for_inference"))


def _as_path(path: object, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} should be a path, but got {path!r:.80}")
    return Path(os.fsdecode(path))
