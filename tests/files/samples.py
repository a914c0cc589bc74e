"""Files for the tests of load()."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from support.suites import run_python

FILES = Path(__file__).parent / "paddle_files"
versions = pytest.mark.parametrize(
    "folder", [FILES / "2.6.2", FILES / "3.3.1"], ids=lambda path: path.name
)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def sliced_file():
    """Paddle itself cuts only arrays of 1 GiB."""
    values = np.arange(6, dtype="float32")
    cut = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    saved = {"StructuredToParameterName@@": {"w": "w_0"}, "w@@.0": values[:4], "w@@.1": values[4:]}
    return pickle.dumps(saved | {"UnpackBigParamInfor@@": cut}, 2)


def tar_of(files, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


_MEASURE_PEAK = """
import io, re, sys, torch_paddle_ops as ops
def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
ops.load(io.BytesIO(b"\\x80\\x02N."))  # which imports the readers
before, state = kilobytes("VmRSS"), ops.load(sys.argv[1])
print(1024 * (kilobytes("VmHWM") - before))"""


def peak_bytes_to_load(path):
    return int(run_python("-c", _MEASURE_PEAK, path).stdout)
