"""Each operator of load_model against Paddle: outputs and gradients, in both formats."""

import importlib.util
import os
import subprocess
import sys
import tarfile

import pytest

from models.cases import select
from models.cases.case import JSON, PDMODEL
from models.compare import assert_all_match
from support.suites import ROOT
from torch_paddle_ops.models.read.export import open_export
from torch_paddle_ops.models.registry import BY_NEW_NAME, BY_OLD_NAME

RECORDING = ROOT / "tests/models/recordings/operators-2.6.2.tar.xz"
PADDLE_2_PYTHON = ROOT / ".venv-paddle2/bin/python"
# Only a GPU build of Paddle writes the first, which is tested in the other format. Only jit.save
# keeps the second, which test_files.py tests.
# A predictor writes the others, which test_misleading_files.py tests.
NOT_WRITTEN_HERE = {
    JSON: {"flash_attn", "assign_out_"},
    PDMODEL: {"fused_conv2d", "fused_elementwise_add", "fused_matmul"},
}


def run_in_paddle(format, script, *arguments):
    if format == PDMODEL and not PADDLE_2_PYTHON.exists():
        pytest.skip("needs Paddle 2.6.2, which `make test-models` installs")
    if format == JSON and not importlib.util.find_spec("paddle"):
        pytest.skip("needs Paddle")
    python = PADDLE_2_PYTHON if format == PDMODEL else sys.executable
    command = [python, ROOT / "tests/models/live" / script, format, *arguments]
    on_the_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # even with a GPU build of Paddle
    result = subprocess.run(command, capture_output=True, text=True, env=on_the_cpu)
    assert result.returncode == 0, result.stdout[-200:] + result.stderr[-3000:]


def types_in(operations):
    for operation in operations:
        yield from (operation.type, operation.type.removesuffix("_"))
        for block in operation.blocks:
            yield from types_in(block.operations)


def assert_reach_every_operator(format, cases, root):
    reached = set()
    for case in cases:
        with open_export(root / case.id) as export:
            reached.update(types_in(export.read_graph()[0].operations))
    registered = BY_NEW_NAME if format == JSON else BY_OLD_NAME
    assert registered.keys() - reached == NOT_WRITTEN_HERE[format]


@pytest.mark.parametrize(
    ("format", "all_cases"),
    [
        pytest.param(JSON, False, id="json-first"),  # the recording stands for Paddle 2.6.2's
        pytest.param(JSON, True, id="json-all", marks=pytest.mark.slow),
        pytest.param(PDMODEL, True, id="pdmodel-all", marks=pytest.mark.slow),
    ],
)
def test_live(format, all_cases, device, tmp_path, pytestconfig):
    if pytestconfig.getoption("all_cases") and not all_cases:
        pytest.skip("they are among all the cases")
    only = pytestconfig.getoption("only")
    cases = select(format, all_cases, only)
    if only and not cases:
        pytest.skip("no case of this format matches")
    run_in_paddle(format, "export_cases.py", tmp_path, "--only", only, *["--all-cases"] * all_cases)
    assert_all_match(cases, tmp_path, device)
    if not only:
        assert_reach_every_operator(format, cases, tmp_path)


def test_recorded_from_paddle_2(device, tmp_path):
    with tarfile.open(RECORDING) as recording:
        recording.extractall(tmp_path, filter="data")
    assert_all_match(select(PDMODEL), tmp_path, device)
    assert_reach_every_operator(PDMODEL, select(PDMODEL), tmp_path)
