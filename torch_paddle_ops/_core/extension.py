"""Decides whether the compiled library is used, and loads it if so.

This is the one place that knows. Without the library, `native` is no_library.py, whose routes
send every call to its reference.
"""

import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any, TypedDict

import torch

from . import no_library

SWITCH = "TORCH_PADDLE_OPS_KERNELS"
REBUILD = "`pip install --force-reinstall --no-deps --no-cache-dir .` in its source folder"

_PACKAGE = Path(__file__).parent.parent
# Each build writes one of these two files.
_TORCH_VERSION_FILE = _PACKAGE / "_built_for.txt"
_NO_KERNELS_FILE = _PACKAGE / "_built_without_kernels.txt"

_BUILT_FOR = _TORCH_VERSION_FILE.read_text() if _TORCH_VERSION_FILE.exists() else None


def _find_why_kernels_are_off() -> str | None:
    switch = os.environ.get(SWITCH, "")
    if switch not in ("", "0", "1"):
        raise ImportError(f"torch_paddle_ops: {SWITCH} should be 0, 1 or unset, but is {switch!r}.")
    if switch == "0":
        return f"{SWITCH} is 0"

    if _BUILT_FOR is None and _NO_KERNELS_FILE.exists():
        reason = "it was installed without them"
    elif _BUILT_FOR is None or not importlib.util.find_spec("torch_paddle_ops._C"):
        raise ImportError(
            f"torch_paddle_ops was imported from {_PACKAGE}, which is not built: run "
            "`pip install -e .` in the checkout, or leave it to import an installed copy. "
            f"{SWITCH}=0 runs it as it is, without the kernels."
        )
    elif str(torch.__version__) != _BUILT_FOR:
        reason = f"it was built for torch {_BUILT_FOR} but torch {torch.__version__} is installed"
    else:
        return None

    problem = f"torch_paddle_ops cannot use its kernels, because {reason}."
    if switch == "1":
        raise ImportError(f"{problem} {SWITCH} is 1, so rebuild it with {REBUILD}.")
    if _BUILT_FOR is not None:  # and so nobody chose this
        warnings.warn(
            f"{problem} It runs in plain torch, which is slower. Rebuild it with {REBUILD}.",
            stacklevel=1,
        )
    return reason


WHY_KERNELS_ARE_OFF = _find_why_kernels_are_off()
HAS_LIBRARY = WHY_KERNELS_ARE_OFF is None
native: Any = importlib.import_module("torch_paddle_ops._C") if HAS_LIBRARY else no_library


def has_kernels_for(device_type: str) -> bool:
    return native.has_cuda if device_type == "cuda" else HAS_LIBRARY and device_type == "cpu"


class BuildInfo(TypedDict):
    kernels: bool
    torch: str | None
    instruction_set: str | None
    cuda: bool


def build_info() -> BuildInfo:
    """Whether the compiled kernels are in use, and how they were built.

    Returns:
        A dict. If ``kernels`` is false, every operator runs in plain torch. ``torch`` is the
        version that the kernels were built for, or ``None`` if they were not built.
        ``instruction_set`` is ``"AVX-512"``, ``"AVX2"``, ``"NEON"`` or ``"baseline"``, or ``None``
        without the kernels. ``cuda`` says whether CUDA tensors get kernels.

    Example:
        >>> sorted(build_info())
        ['cuda', 'instruction_set', 'kernels', 'torch']
    """
    return {
        "kernels": HAS_LIBRARY,
        "torch": _BUILT_FOR,
        "instruction_set": native.instruction_set,
        "cuda": native.has_cuda,
    }
