import importlib.util

import pytest

import torch_paddle_ops as ops

if not importlib.util.find_spec("cv2"):  # an environment without the extra `[pipelines]`
    collect_ignore_glob = ["*.py"]


def pytest_itemcollected(item):
    """One of the classifier's labels is Chinese. A test of its own expects this warning."""
    item.add_marker(pytest.mark.filterwarnings("ignore:draw. the font lacks"))


@pytest.fixture
def make(device):
    """A pipeline of one of the stand-ins."""
    from pipelines.stand_ins import MODELS

    return lambda model, **options: ops.pipeline(MODELS / model, **{"device": device} | options)


@pytest.fixture
def make_ocr(device):
    from pipelines.stand_ins import MODELS

    parts = MODELS / "text_detector", MODELS / "text_recognizer"
    return lambda **options: ops.ocr_pipeline(*parts, **{"device": device} | options)
