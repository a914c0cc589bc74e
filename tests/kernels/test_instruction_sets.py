"""The kernel tests again, on each instruction set below the one that this process chose."""

import os

import pytest
import torch

import torch_paddle_ops as ops
from support.suites import KERNEL_TESTS, run_pytest

NAMES = {"DEFAULT": "baseline", "AVX2": "AVX2", "AVX512": "AVX-512"}
CAPABILITY = torch.backends.cpu.get_cpu_capability()
NARROWER = list(NAMES)[: list(NAMES).index(CAPABILITY)] if CAPABILITY in NAMES else []


def test_build_info_names_what_runs():
    info = ops.build_info()
    assert info["torch"] == torch.__version__
    assert info["instruction_set"] in (NAMES.get(CAPABILITY), "NEON")
    if forced := os.environ.get("ATEN_CPU_CAPABILITY"):
        assert info["instruction_set"] in (NAMES[forced.upper()], "NEON")


@pytest.mark.host
@pytest.mark.rerun
@pytest.mark.parametrize("capability", NARROWER)
def test_narrower_instruction_set(capability, pytestconfig):
    proof = "kernels/test_instruction_sets.py::test_build_info_names_what_runs"
    every_path = ["kernels/test_loop_paths.py", "kernels/test_properties.py", "ops/test_nms.py"]
    tests = every_path if pytestconfig.getoption("short") else KERNEL_TESTS
    run_pytest([proof, *tests], {"ATEN_CPU_CAPABILITY": capability.lower()})
