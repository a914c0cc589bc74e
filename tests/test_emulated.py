"""The kernel tests again, through csrc/cuda compiled as C++ and under AddressSanitizer."""

import subprocess
from pathlib import Path

import pytest
import torch

from suites import KERNEL_TESTS, ROOT, run_pytest, sanitizer_environment


@pytest.mark.host
def test_cuda_kernels_under_emulation():
    include = Path(torch.__file__).parent / "include"
    out = ROOT / f"build/emulation-torch{torch.__version__}"
    options = [f"OUT={out.relative_to(ROOT)}", f"TORCH_INCLUDE={include}"]
    subprocess.run(
        ["make", "-sj2", "-f", "tests/emulation/Makefile", *options], cwd=ROOT, check=True
    )
    run_pytest(
        [f"--emulation={out}/emulation.so", *KERNEL_TESTS, "emulation"], sanitizer_environment()
    )
