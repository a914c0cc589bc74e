"""Builds the extension against the torch that is installed, or else a pure Python package."""

import importlib.util
import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent))

from build_support.without_kernels import BuildWithoutKernels, builds_kernels

# safetensors 0.8 is the first that can read a tensor without mapping the file.
FOR_PADDLES_FILES = ["numpy", "protobuf>=4.22", "safetensors>=0.8"]
FOR_ANY_TORCH = ["torch>=2.11", *FOR_PADDLES_FILES]

if not builds_kernels():
    setup(cmdclass={"build_py": BuildWithoutKernels}, install_requires=FOR_ANY_TORCH)
elif "sdist" in sys.argv or ("egg_info" in sys.argv and not importlib.util.find_spec("torch")):
    # A source archive is the same for every torch, and is made without one.
    setup(install_requires=FOR_ANY_TORCH)
else:
    import torch

    from build_support.extension import Build, extension

    if torch.__version__ < "2.11":
        raise SystemExit(f"torch_paddle_ops: torch {torch.__version__} is too old; 2.11 is needed.")
    setup(
        ext_modules=[extension()],
        cmdclass={"build_ext": Build},
        # torch's C++ interface changes with each release.
        install_requires=[f"torch=={torch.__version__.split('+')[0]}", *FOR_PADDLES_FILES],
    )
