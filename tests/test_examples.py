"""The examples, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import torch_paddle_ops as ops

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(*command):
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def accuracy(output):
    return float(re.search(r"accuracy: ([\d.]+)%", output)[1])


def test_digits(tmp_path):
    pytest.importorskip("sklearn")
    output = run(EXAMPLES / "digits.py", "--picture", tmp_path / "curve.png")
    assert accuracy(output) >= 97
    assert ops.build_info()["instruction_set"] in output
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
