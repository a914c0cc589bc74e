"""The public functions for exported Paddle models.

Each imports its work when it is called, so that the package's own import stays quick.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from ..files._stream import BadFileError
from ..files._text import parse_labels, read_text_file
from ..ops._support import options as option

if TYPE_CHECKING:
    from .classes.choosing import Wanted
    from .model import Model

_MAX_CLASSES = 10_000_000


def load_model(
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] | None = None,
    nested: bool = False,
    num_classes: int | None = None,
    labels: Sequence[str] | None = None,
    old_labels: Sequence[str] | str | os.PathLike[str] | None = None,
) -> "Model":
    """An exported Paddle model as a torch module, in eval mode and built from torch's own layers.

    It needs no Paddle, never uses the network, and runs nothing that the files hold.

    Args:
        path: A folder, a tar of one, a graph file, or the prefix that ``paddle.jit.load`` takes.
        outputs: Where to cut the graph: the names of values, layers or blocks, ``"logits"`` or
            ``"before_nms"``. What they do not need is dropped.
            ``python -m torch_paddle_ops show PATH`` lists the names.
        nested: Whether a JSON graph gets the blocks that it records, in place of flat names.
        num_classes: Gives the model that many fresh classes. It counts a recogniser's blank and
            space, and not a detector's background.
        labels: Gives it these classes, or a recogniser these characters. One that it has already
            keeps its weights.
        old_labels: Those that it has, as a list or a file, if its config does not list them.

    Raises:
        ValueError: If a file is damaged or of another kind, or the graph needs what we lack.

    Example:
        >>> model = load_model("classifier")
        >>> model.input_names, model(torch.rand(2, 3, 32, 32)).shape
        (['image'], torch.Size([2, 4]))
        >>> load_model("classifier", num_classes=7)(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 7])
    """
    from .assemble.loading import load

    if outputs is not None:
        _check_strings("outputs", outputs, "names")
    option.flag("load_model", "nested", nested)
    wanted = _wanted_classes(num_classes, labels, old_labels)
    try:
        model, _ = load(_as_path(path, "load_model: path"), outputs, bool(nested), wanted)
    except BadFileError as error:
        raise ValueError(f"load_model: {error.file_name} {error}") from None
    return model


def _check_strings(name: str, value: Any, kind: str) -> None:
    if not (isinstance(value, list | tuple) and value and all(isinstance(s, str) for s in value)):
        raise TypeError(f"load_model: {name} should be a list of {kind}, but got {value!r:.80}")


def _wanted_classes(num_classes: Any, labels: Any, old_labels: Any) -> "Wanted | None":
    from .classes.choosing import Wanted

    if old_labels is not None and labels is None:
        raise ValueError("load_model: old_labels says which of labels are kept, so it needs those")
    if num_classes is None and labels is None:
        return None
    if num_classes is not None:
        num_classes = option.positive_integer("load_model", "num_classes", num_classes)
        if num_classes > _MAX_CLASSES:
            raise ValueError(f"load_model: num_classes should be at most {_MAX_CLASSES:,}")
    if labels is not None:
        _check_strings("labels", labels, "strings")
        for each in labels:
            if not each or "\n" in each or "\r" in each:
                raise ValueError(f"load_model: a label should be one line, but got {each!r:.80}")
        label, count = Counter(labels).most_common(1)[0]
        if count > 1:
            raise ValueError(f"load_model: labels has {label!r:.80} more than once")
    if isinstance(old_labels, str | os.PathLike):
        old_labels = parse_labels(read_text_file(old_labels), os.fsdecode(old_labels))
    if old_labels is not None:
        _check_strings("old_labels", old_labels, "strings")
    return Wanted(num_classes, labels, old_labels)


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
