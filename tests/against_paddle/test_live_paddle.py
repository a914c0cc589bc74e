"""Comparisons with the installed Paddle. They run apart, since it brings its own OpenMP runtime."""

import ast
import importlib.util
import socket

import pytest

import torch_paddle_ops as ops
from files.samples import sliced_file
from support.suites import ROOT, run_python
from support.table import composed, detector_losses

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs paddlepaddle"),
]


def test_seeded_calls():
    passed = run_python("-m", "against_paddle.live.compare_with_paddle").stdout.split()
    assert passed == [
        "multiclass_nms",
        "polygon_nms",
        "matrix_nms",
        "yolo_box",
        "viterbi_decode",
        "roi_align",
    ]


def test_seeded_calls_of_the_composed_operators():
    passed = run_python("-m", "against_paddle.live.composed_detection").stdout.split()
    assert set(passed) == {row.function.__name__ for row in composed.ROWS}


@pytest.mark.skipif(not (ROOT / "build/paddledet").exists(), reason="`make test` fetches it")
def test_the_detector_loss_beside_paddledetection():
    passed = run_python("-m", "against_paddle.live.detector_loss").stdout.split()
    assert set(passed) == {"ppyoloe_loss", *(row.function.__name__ for row in detector_losses.ROWS)}


def test_every_layer_gives_paddles_output_and_is_in_the_manual():
    environment = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # loopback
    output = run_python("-m", "against_paddle.live.converted_layers", environment=environment)
    layers = output.stdout.splitlines()[-1].split()
    assert len(layers) == 39
    page = (ROOT / "docs/weights.md").read_text()
    assert not [name for name in layers if f"`{name.replace('compat.', 'compat.nn.')}`" not in page]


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
