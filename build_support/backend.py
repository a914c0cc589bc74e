"""setuptools' build backend, pointed at the torch that the user already has.

pip builds in an isolated environment. Listing torch as a requirement of the build would download
another torch there, and a library built against that one fails to load beside the user's.
"""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import build_sdist, get_requires_for_build_sdist

from .without_kernels import builds_kernels

__all__ = ["build_sdist", "get_requires_for_build_sdist"]

_HIDING_VARIABLES = ("PYTHONPATH", "PYTHONNOUSERSITE")
_SHOW_PATHS = """
import importlib.util, json, os, sys
del sys.path[0]
torch = importlib.util.find_spec("torch")
homes = [os.path.dirname(p) for p in torch.submodule_search_locations] if torch else []
print(json.dumps(homes + sys.path))"""


def _users_paths() -> list[str]:
    """Where this Python imports from outside the build: --user, .pth files and PYTHONPATH too."""
    # pip overwrites these two variables, but Linux keeps what pip itself was started with.
    environment = {k: v for k, v in os.environ.items() if k not in _HIDING_VARIABLES}
    pip, folder = Path(f"/proc/{os.getppid()}"), None
    with contextlib.suppress(OSError):
        folder = (pip / "cwd").resolve(strict=True)  # PYTHONPATH may be relative
        for entry in (pip / "environ").read_bytes().split(b"\0"):
            name, _, value = os.fsdecode(entry).partition("=")
            if name in _HIDING_VARIABLES:
                environment[name] = value
    command = [sys.executable, "-c", _SHOW_PATHS]
    output = subprocess.check_output(command, env=environment, cwd=folder)
    return json.loads(output.splitlines()[-1])


if builds_kernels():
    # They go last, so that the build's own setuptools still wins.
    sys.path += [path for path in _users_paths() if path not in sys.path]
    # For ninja, in an environment that was not activated.
    os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")


def _lacks_torch() -> bool:
    return builds_kernels() and importlib.util.find_spec("torch") is None


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    # The wheel then pins the version that it was built with, so pip installs the same one.
    return ["torch>=2.11"] if _lacks_torch() else []


def _needing_torch(hook: Any) -> Any:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if _lacks_torch():
            raise SystemExit(
                "torch_paddle_ops: a build without isolation needs torch; install it first."
            )
        return hook(*args, **kwargs)

    return checked


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_wheel = _needing_torch(build_meta.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _needing_torch(build_meta.prepare_metadata_for_build_editable)
build_wheel = _needing_torch(build_meta.build_wheel)
build_editable = _needing_torch(build_meta.build_editable)
