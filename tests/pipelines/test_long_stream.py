"""Memory over many pages, each of a size that the models have not seen."""

import random
from pathlib import Path

import pytest

import torch_paddle_ops as ops
from pipelines.trained import CHARACTERS, TRAINED


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def test_memory_is_flat_after_the_first_hundred_pages(pytestconfig, device):
    if not (count := pytestconfig.getoption("pages")):
        pytest.skip("`make test-stream` runs it")
    from benchmarks.pages import Style, draw_page

    draw = random.Random(0)

    def page(seed):
        size = draw.randint(200, 1000), draw.randint(100, 800)
        return draw_page(Style(size, draw.randint(30, 60), draw.uniform(-5, 5)), seed)[0]

    ocr = ops.ocr_pipeline(**TRAINED, characters=CHARACTERS, device=device)
    sizes = [resident_megabytes() for _ in ocr.stream(map(page, range(count)))]
    peaks = [round(max(sizes[start : start + 100])) for start in range(0, count, 100)]
    print("The peak of each hundred pages, in MB:", peaks)
    assert max(peaks[1:]) < 1.1 * max(peaks[:2])
