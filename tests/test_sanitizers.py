"""The kernel tests again, on the builds of kernels.mk."""

import subprocess
from pathlib import Path

import pytest
import torch

from suites import KERNEL_TESTS, ROOT, run_pytest, sanitizer_environment

pytestmark = pytest.mark.host


def run_on(library, *arguments):
    out = f"build/test-kernels-torch{torch.__version__}"
    options = [f"OUT={out}", f"TORCH_INCLUDE={Path(torch.__file__).parent / 'include'}"]
    make = ["make", "-sj2", "-f", "tests/kernels.mk", *options, f"{out}/{library}"]
    subprocess.run(make, cwd=ROOT, check=True)
    run_pytest([f"--kernels={ROOT / out / library}", *arguments], sanitizer_environment())


def test_cuda_kernels_under_emulation():
    run_on("emulation.so", *KERNEL_TESTS, "emulation")


def test_cpu_kernels_under_sanitizers(request):
    if not request.config.getoption("fuzz"):
        pytest.skip("needs --fuzz")
    run_on("sanitized.so", "-n2", f"--cases={request.config.getoption('cases')}", *KERNEL_TESTS)
