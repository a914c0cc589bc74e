"""setuptools' build backend, pointed at the torch that the user already has.

pip builds in an isolated environment. Listing torch as a requirement of the build would download
another torch there, and a library built against that one fails to load beside the user's.
"""

import importlib.util
import os
import site
import sys
import sysconfig
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import build_sdist, get_requires_for_build_sdist

__all__ = ["build_sdist", "get_requires_for_build_sdist"]

# pip hides the user's packages from sys.path but not from these. They go last, so that the build's
# own setuptools still wins.
sys.path += [*site.getsitepackages(), sysconfig.get_path("platlib")]
if site.ENABLE_USER_SITE:
    sys.path.append(site.getusersitepackages())
# For ninja, in an environment that was not activated.
os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    # The wheel then pins the version that it was built with, so pip installs the same one.
    return [] if _has_torch() else ["torch>=2.11"]


def _needing_torch(hook: Any) -> Any:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not _has_torch():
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
