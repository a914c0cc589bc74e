"""Loads the compiled library, once it is known to match the installed torch."""

import importlib.util
import warnings
from pathlib import Path
from typing import Any, TypedDict

import torch

_PACKAGE = Path(__file__).parent.parent
_REBUILD = "`pip install --force-reinstall --no-deps --no-cache-dir .` in its source folder"


def _read_built_for() -> str:
    stamp = _PACKAGE / "_built_for.txt"
    if not stamp.exists() or not importlib.util.find_spec("torch_paddle_ops._C"):
        raise ImportError(
            f"torch_paddle_ops was imported from {_PACKAGE}, which is not built: run "
            "`pip install -e .` in the checkout, or leave it to import an installed copy."
        )
    built_for = stamp.read_text()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"torch_paddle_ops was built for torch {built_for} but torch {torch.__version__} is "
            f"installed, so rebuild it with {_REBUILD}."
        )
    return built_for


_BUILT_FOR = _read_built_for()
native: Any = importlib.import_module("torch_paddle_ops._C")

# pip hides what a build prints, so a build that found no toolkit says so again here.
if not native.has_cuda and torch.cuda.device_count():
    warnings.warn(
        "torch_paddle_ops was built without CUDA, so it cannot use this machine's GPU. Install the "
        f"CUDA {torch.version.cuda} toolkit, set TORCH_PADDLE_OPS_CUDA=1, and run {_REBUILD}.",
        stacklevel=2,
    )


class BuildInfo(TypedDict):
    torch: str
    instruction_set: str
    cuda: bool


def build_info() -> BuildInfo:
    """The torch this was built for, the instruction set in use, and whether CUDA is built in.

    The instruction set is ``"AVX-512"``, ``"AVX2"``, ``"NEON"`` or ``"baseline"``.

    Example:
        >>> sorted(build_info())
        ['cuda', 'instruction_set', 'torch']
    """
    return {
        "torch": _BUILT_FOR,
        "instruction_set": native.instruction_set,
        "cuda": native.has_cuda,
    }
