"""Reads what paddle.save wrote: a pickle of NumPy arrays."""

import io
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import torch

_NAMES, _SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"

_TORCH_FILE = "is a torch checkpoint or another zip archive; read it with torch.load"
# How other files begin that are often taken for one.
_IMPOSTORS = {
    b"PK\x03\x04": _TORCH_FILE,
    b"version https://git-lfs": "is a Git LFS pointer, not the weights; run `git lfs pull`",
    bytes(4): "holds raw tensors, as an inference model's .pdiparams does, and lacks their names; "
    "save the model's state_dict() with paddle.save",
}


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """What ``paddle.load`` gives for a file from ``paddle.save``, with torch tensors.

    It needs no Paddle, and imports nothing that the file names.

    Args:
        path: A ``.pdparams`` or ``.pdopt`` file, or one that is open in binary mode.

    Raises:
        ValueError: If the file is damaged, is of another kind, or holds a foreign class.

    Example:
        >>> import io, pickle, numpy
        >>> load(io.BytesIO(pickle.dumps({"bias": numpy.ones(2, "float32"), "epoch": 3}, 4)))
        {'bias': tensor([1., 1.]), 'epoch': 3}
    """
    if isinstance(path, str | os.PathLike):
        with open(path, "rb") as file:
            return load(file)
    if not hasattr(path, "read") or isinstance(path, io.TextIOBase):
        raise TypeError(f"load: path should be a path or a binary file, but got {path!r:.80}")
    try:
        return _with_tensors(_unpickle(path))
    except _Refusal as refusal:
        problem = str(refusal)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        is_short = isinstance(error, EOFError) or "truncated" in str(error)
        problem = "is cut short" if is_short else f"is damaged ({error})"
        problem += "; copy or download it again"
    raise ValueError(f"load: {getattr(path, 'name', 'the file')} {problem}")


class _Refusal(Exception):
    """Ends a sentence about the file."""


def _unpickle(file: Any) -> Any:
    """It never seeks, so that the file may be a stream."""
    if (first := file.read(1)) not in (pickle.PROTO, b""):
        start = first + file.read(30)
        known = (kind for sign, kind in _IMPOSTORS.items() if start.startswith(sign))
        raise _Refusal(next(known, "was not written by paddle.save"))
    file.read(1)  # the protocol's number, which the unpickler does without
    return _Unpickler(file, encoding="latin1").load()


def _plain_dtype(*args: Any) -> np.dtype[Any]:
    if (dtype := np.dtype(*args)).kind in "OV":
        raise _Refusal("holds an array of Python objects or records, which is not allowed")
    return dtype


# Each stands in for what it is named after, and does only what a saved array needs.
_ALLOWED: dict[str, Any] = {
    "builtins.tuple": tuple,
    "builtins.bytes": lambda: b"",  # an empty array, under protocol 2
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "numpy.dtype": _plain_dtype,
    "numpy.ndarray": None,  # only ever passed to _reconstruct
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy._core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins").replace("numpy.core", "numpy._core")
        if (full_name := f"{module}.{name}") in _ALLOWED:
            return _ALLOWED[full_name]
        if full_name == "builtins.eval":
            raise _Refusal(
                "calls eval, as a saved static-graph tensor does, which is not allowed; save it "
                "again from a dynamic-graph state_dict()"
            )
        raise _Refusal(
            f"names {full_name}, which is not allowed; only tensors and plain values are"
        )


def _with_tensors(saved: Any) -> Any:
    """As in Paddle: named arrays are the tensors, or all arrays if none has a name."""
    if isinstance(saved, int) and saved == 0x1950A86A20F9469CFC6C:  # torch's older format
        raise _Refusal(_TORCH_FILE)
    if isinstance(saved, dict):
        for key, cut in saved.pop(_SLICES, {}).items():
            slices = [saved.pop(name) for name in cut["slices"]]
            saved[key] = np.concatenate(slices).reshape(cut["OriginShape"])
        if _NAMES in saved:
            names = saved.pop(_NAMES)
            saved.update({key: _tensor(saved[key]) for key in names if _is_array(saved[key])})
            return saved
    if any(map(_is_named_array, _walk(saved))):
        return _replace(saved, _is_named_array, lambda pair: _tensor(pair[1]))
    return _replace(saved, _is_array, _tensor)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def _is_named_array(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and isinstance(value[0], str) and _is_array(value[1])


def _tensor(array: np.ndarray[Any, Any]) -> torch.Tensor:
    """It shares the array's memory. Paddle stores bfloat16 as uint16."""
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item)


def _replace(value: Any, is_chosen: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_chosen(value):
        return change(value)
    if isinstance(value, dict):
        return type(value)((key, _replace(item, is_chosen, change)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return type(value)(_replace(item, is_chosen, change) for item in value)
    return value
