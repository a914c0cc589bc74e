"""Decides whether CUDA is built, from torch and the toolkit. A GPU is not needed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

SWITCH = "TORCH_PADDLE_OPS_CUDA"
# The default without a GPU. A card that is not listed compiles the PTX when it first needs it.
ARCHITECTURES = ["7.5", "8.0", "9.0+PTX"]
# Added if nvcc has them, which it does from CUDA 12.8 on.
NEWER_ARCHITECTURES = {"sm_100": "10.0", "sm_120": "12.0"}
# No fused multiply-add unless written, as on the CPU.
NVCC_FLAGS = ["-O3", "--fmad=false", "--expt-relaxed-constexpr", "-Xcompiler=-fvisibility=hidden"]


class NoToolkit(Exception):
    """Says why CUDA cannot be built."""


def find_toolkit() -> Path:
    if torch.version.cuda is None:
        raise NoToolkit(f"torch {torch.__version__} is not a CUDA build")
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    folders = f"{home}/bin" if home else f"{os.environ.get('PATH')}:/usr/local/cuda/bin"
    nvcc = shutil.which("nvcc", path=folders)
    if nvcc is None:
        raise NoToolkit(f"there is no nvcc in {folders if home else 'PATH'}; set CUDA_HOME")

    def ask(*options: str) -> str:
        result = subprocess.run([nvcc, *options], capture_output=True, text=True)
        return result.stdout + result.stderr

    release = re.search(r"release ((\d+)\.\d+)", ask("--version"))
    if release is None or release[2] != torch.version.cuda.split(".")[0]:
        raise NoToolkit(
            f"torch needs CUDA {torch.version.cuda} but {nvcc} is "
            f"{release[1] if release else 'not working'}; point CUDA_HOME at a matching toolkit"
        )
    # The nvcc on the PATH may be a wrapper script, so ask the real one where it lives.
    here = re.search(r"_HERE_=(.*)", ask("--dryrun", "-c", "-x", "cu", os.devnull))
    return Path(here[1] if here else Path(nvcc).parent).resolve().parent


def default_architectures(toolkit: Path) -> str:
    known = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-code"], text=True).split()
    newer = [version for code, version in NEWER_ARCHITECTURES.items() if code in known]
    return " ".join([*ARCHITECTURES, *newer])


def choose_toolkit() -> Path | None:
    """The toolkit to build with, or None for a CPU build. It prints which, and why."""
    switch = os.environ.get(SWITCH, "")
    if switch not in ("", "0", "1"):
        raise SystemExit(f"torch_paddle_ops: {SWITCH} should be 0, 1 or unset, but is {switch!r}")
    try:
        if switch == "0":
            raise NoToolkit(f"{SWITCH} is 0")
        toolkit = find_toolkit()
    except NoToolkit as reason:
        if switch == "1":
            raise SystemExit(f"torch_paddle_ops: {SWITCH} is 1, but {reason}.") from None
        print(f"torch_paddle_ops: building for the CPU only, because {reason}.")
        return None
    # With no GPU to look at, torch's own choice of architectures fails.
    if not os.environ.get("TORCH_CUDA_ARCH_LIST") and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = default_architectures(toolkit)
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST") or "the GPUs of this machine"
    print(f"torch_paddle_ops: building for the CPU and for CUDA ({architectures}) with {toolkit}.")
    return toolkit
