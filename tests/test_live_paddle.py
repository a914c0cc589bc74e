"""Comparisons with the installed Paddle. They run apart, since it brings its own OpenMP runtime."""

import importlib.util

import pytest

from suites import run_python

pytestmark = [
    pytest.mark.host,
    pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs paddlepaddle"),
]


def test_seeded_calls():
    passed = run_python("-m", "live.compare_with_paddle").stdout.split()
    assert passed == ["multiclass_nms", "matrix_nms", "yolo_box"]
