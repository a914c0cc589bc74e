"""Comparisons with the installed Paddle. They run apart, since it brings its own OpenMP runtime."""

import ast
import importlib.util

import pytest

import torch_paddle_ops as ops
from files.test_load import sliced_file
from support.suites import ROOT, run_python

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs paddlepaddle"),
]


def test_seeded_calls():
    passed = run_python("-m", "against_paddle.live.compare_with_paddle").stdout.split()
    assert passed == ["multiclass_nms", "matrix_nms", "yolo_box", "viterbi_decode"]


def test_converted_layers_give_paddles_outputs():
    assert int(run_python("-m", "against_paddle.live.converted_layers").stdout) == 16


def test_each_recipe_of_the_porting_guide():
    assert (
        int(run_python("-m", "against_paddle.live.recipes", ROOT / "docs/porting.md").stdout) == 18
    )


def test_paddle_reads_our_sliced_file(tmp_path):
    (path := tmp_path / "sliced.pdparams").write_bytes(sliced_file())
    program = (
        "import paddle, sys; print({k: v.tolist() for k, v in paddle.load(sys.argv[1]).items()})"
    )
    ours = {key: value.tolist() for key, value in ops.load(path).items()}
    assert ast.literal_eval(run_python("-c", program, path).stdout) == ours
