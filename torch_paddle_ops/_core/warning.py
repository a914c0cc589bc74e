"""Warnings that work under torch.compile."""

import inspect
import warnings

from .torch_private import runs_while_compiling

_already_given: set[str] = set()


@runs_while_compiling
def warn(message: str) -> None:
    """A warning that points at the line that called into this package."""
    frame, stacklevel = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("torch_paddle_ops."):
        frame = frame.f_back
        stacklevel += 1
    warnings.warn(message, stacklevel=stacklevel)


@runs_while_compiling
def warn_once(message: str) -> None:
    """Once in the process. Python's own filter would repeat it for each calling line."""
    if message not in _already_given:
        _already_given.add(message)
        warn(message)
