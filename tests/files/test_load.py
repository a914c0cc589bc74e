"""load(), on files that Paddle wrote, and on files that are taken for them."""

import io
import os
import pickle
import shutil
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_paddle_ops as ops
from support.suites import run_python

pytestmark = pytest.mark.host
FILES = Path(__file__).parent / "paddle_files"
versions = pytest.mark.parametrize(
    "folder", [FILES / "2.6.2", FILES / "3.3.1"], ids=lambda p: p.name
)
protocols = pytest.mark.parametrize("protocol", [2, 3, 4])


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@versions
@protocols
def test_state_dict_of_every_dtype(folder, protocol):
    state = ops.load(folder / f"state-{protocol}.pdparams")
    assert_equal(state.pop("scalar"), torch.tensor(-2.5))
    assert_equal(state.pop("empty"), torch.zeros(0, 3))
    assert_equal(state.pop("层.权重"), torch.arange(6).view(2, 3))
    if folder.name != "2.6.2":
        assert state.pop("float8").view(torch.float8_e4m3fn).item() == 1
    assert len(state) == 12
    for name, tensor in state.items():
        assert_equal(tensor, torch.tensor([1, 0, 2.5]).to(getattr(torch, name)))
        tensor.zero_()
    assert "paddle" not in sys.modules


@versions
@protocols
def test_nested_checkpoint(folder, protocol):
    saved = ops.load(str(folder / f"checkpoint-{protocol}.pdparams"))
    assert type(saved["model"]) is OrderedDict
    assert_equal(saved.pop("model")["weight"], torch.tensor([[0.5, 1.5], [2.5, 3.5]]))
    assert type(saved.pop("curve")) is np.ndarray and type(saved["best"]) is np.float32
    assert saved == {"epoch": 3, "best": 0.5, "extra": [(torch.tensor([7]), "é"), None]}


@versions
def test_optimizer_state_and_a_lone_tensor(folder):
    state = ops.load(folder / "momentum.pdopt")
    assert state.pop("LR_Scheduler")["last_lr"] == 0.5
    assert_equal(sorted(state.values(), key=torch.numel), [torch.ones(2), torch.ones(2, 2)])
    assert_equal(ops.load(folder / "tensor.pdtensor"), torch.tensor([7]))


def test_path_that_is_not_ascii_and_a_pipe(tmp_path):
    path = shutil.copy(FILES / "3.3.1/tensor.pdtensor", tmp_path / "模型 é.pdparams")
    reader, writer = os.pipe()
    os.write(writer, path.read_bytes())
    os.close(writer)
    with open(reader, "rb") as stream:
        assert ops.load(stream) == ops.load(path) == 7


def sliced_file():
    """Paddle itself cuts only arrays of 1 GiB."""
    values = np.arange(6, dtype="float32")
    cut = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    saved = {"StructuredToParameterName@@": {"w": "w_0"}, "w@@.0": values[:4], "w@@.1": values[4:]}
    return pickle.dumps(saved | {"UnpackBigParamInfor@@": cut}, 2)


def test_slices_are_joined():
    assert_equal(ops.load(io.BytesIO(sliced_file())), {"w": torch.arange(6.0).view(2, 3)})


def test_arrays_in_other_orders():
    values = np.arange(600, dtype="float32").reshape(20, 30)
    saved = pickle.dumps([np.asfortranarray(values), values.astype(">f4"), values[::-1][::-1]], 4)
    assert_equal(ops.load(io.BytesIO(saved)), [torch.from_numpy(values)] * 3)


@protocols
def test_file_cut_at_any_byte(protocol):
    whole = (FILES / f"3.3.1/checkpoint-{protocol}.pdparams").read_bytes()
    for size in range(len(whole)):
        with pytest.raises(ValueError, match=r"^load: the file is cut short"):
            ops.load(io.BytesIO(whole[:size]))


def saved_by_torch(**options):
    torch.save({"w": torch.ones(2)}, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved_by_torch(), "is a torch checkpoint"),
        (saved_by_torch(_use_new_zipfile_serialization=False), "is a torch checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "is a Git LFS pointer"),
        ((FILES / "3.3.1/raw.pdiparams").read_bytes(), "holds raw tensors, as an inference"),
        ((FILES / "3.3.1/static.pdtensor").read_bytes(), "calls eval"),
        (b"<!DOCTYPE html>", "was not written by paddle.save"),
        (b"\x80\x02cthis\ns\n.", "names this.s, which is not allowed"),
        (pickle.dumps({"when": Path()}, 4), "names pathlib.*Path, which is not allowed"),
        (pickle.dumps(np.array([None]), 4), "holds an array of Python objects"),
        (b"\x80\x04\xff", "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_get_one_sentence(content, message, tmp_path):
    (path := tmp_path / "model.pdparams").write_bytes(content)
    with pytest.raises(ValueError, match=f"^load: {path} {message}[^\n]*$"):
        ops.load(path)
    assert "this" not in sys.modules


def test_text_file_and_missing_path(tmp_path):
    with pytest.raises(TypeError, match="a path or a binary file"):
        ops.load(io.StringIO())
    with pytest.raises(FileNotFoundError):
        ops.load(tmp_path / "model")


def test_peak_is_near_the_size_of_the_file(tmp_path):
    with (path := tmp_path / "large.pdparams").open("wb") as file:
        pickle.dump({"a": np.ones(200_000_000, "int8"), "b": np.ones(50_000_000, "int8")}, file, 4)
    program = """
import re, sys, torch_paddle_ops as ops
def kilobytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before, state = kilobytes("VmRSS"), ops.load(sys.argv[1])
print(1024 * (kilobytes("VmHWM") - before))"""
    assert 240e6 < int(run_python("-c", program, path).stdout) < 265e6
