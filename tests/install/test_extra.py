"""The package without the libraries of the extra `[pipelines]`."""

import pytest

from support.suites import run_python

pytestmark = pytest.mark.host

HIDING_THE_EXTRA = """
import runpy, sys
sys.modules.update(dict.fromkeys(["cv2", "PIL", "yaml", "pyclipper", "pypdfium2"]))
import torch_paddle_ops as ops
try:
    ops.pipeline("model")
except ImportError as error:
    print(error)
sys.argv = ["torch_paddle_ops", "predict", "model", "photo.png"]
runpy.run_module("torch_paddle_ops", run_name="__main__")
"""


def test_pipelines_say_how_to_install_it():
    result = run_python("-c", HIDING_THE_EXTRA, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    for output in (result.stdout, result.stderr):
        assert "pip install 'torch_paddle_ops[pipelines]'" in output
