"""load(), on files that Paddle wrote, and on files that are taken for them."""

import argparse
import collections
import datetime
import enum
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
from files.samples import FILES, assert_equal, peak_bytes_to_load, sliced_file, versions

pytestmark = pytest.mark.host
protocols = pytest.mark.parametrize("protocol", [2, 3, 4])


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


def test_slices_are_joined():
    assert_equal(ops.load(io.BytesIO(sliced_file())), {"w": torch.arange(6.0).view(2, 3)})


every_protocol = pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))


def through_pickle(value, protocol):
    return ops.load(io.BytesIO(pickle.dumps(value, protocol)))


@every_protocol
def test_arrays_in_other_orders(protocol):
    values = np.arange(600, dtype="float32").reshape(4, 5, 30)
    permuted = values.transpose(1, 2, 0).copy().transpose(2, 0, 1)
    read_only = np.frombuffer(values.tobytes(), "float32").reshape(values.shape)
    arrays = [
        np.asfortranarray(values),
        values.astype(">f4"),
        values[::-1][::-1],
        permuted,
        read_only,
    ]
    loaded = through_pickle(arrays, protocol)
    assert_equal(loaded, [torch.from_numpy(values)] * 5)
    loaded[-1].zero_()


@every_protocol
def test_plain_values_come_back_as_they_were(protocol):
    values = [None, True, -1, 2**70, 0.1, 1j, "é层\n", b"\xff", b"", bytearray(b"a"), (), (1, (2,))]
    values += [{1, 2}, frozenset("a"), {(1, 2): [3]}, OrderedDict(b=1, a=2), np.dtype("float16")]
    values += [np.int64(3), np.bool_(True), np.str_("ab"), np.str_(""), np.datetime64("2020-01-02")]
    values += [np.timedelta64(3), np.timedelta64(3, "10s"), np.longdouble(1)]
    loaded = through_pickle(values, protocol)
    assert loaded == values
    assert list(map(type, loaded)) == list(map(type, values))
    assert through_pickle(np.array(["cat", "é"]), protocol).tolist() == ["cat", "é"]


@pytest.mark.parametrize("protocol", [0, 1, 2])
def test_files_of_python_2(protocol):
    saved = ops.load(FILES / f"python2/state-{protocol}.pdparams")
    assert list(saved) == ["weight", "best", "day", "options"]
    assert_equal(saved["weight"], torch.tensor([[-0.1, 1.5], [2.5, 3.5]]))
    assert saved["best"] == 1 and type(saved["best"]) is np.float32
    assert saved["day"].name == "datetime.date"
    assert saved["options"].state == {"rate": 0.5}


def test_scalar_whose_dtype_has_no_state():
    content = b"\x80\2cnumpy.core.multiarray\nscalar\ncnumpy\ndtype\nU\2f4\x85RU\4\0\0\x80?\x86R."
    assert ops.load(io.BytesIO(content)) == 1


@versions
def test_extras_of_a_training_script(folder):
    saved = ops.load(folder / "extras.pdparams")
    assert_equal(saved.pop("model")["weight"], torch.tensor([[0.5, 1.5], [2.5, 3.5]]))
    assert repr(saved["args"]) == "Placeholder('argparse.Namespace')"
    assert saved["args"].state["lr"] == 0.1
    assert saved["args"].state["output"].args[-1].endswith("a")
    assert saved["started"].name == "datetime.datetime"
    assert isinstance(saved["numpy_random"], ops.Placeholder)
    if folder.name != "2.6.2":
        assert "GeneratorState" in saved["paddle_random"][0].name
    assert "paddle" not in sys.modules


@versions
def test_tensors_of_a_static_graph(folder):
    assert_equal(
        ops.load(folder / "program.pdparams"), {"model": {"w": torch.ones(2, 3)}, "epoch": 3}
    )
    assert_equal(ops.load(folder / "static.pdtensor"), torch.tensor([[0.5, 1.5], [2.5, 3.5]]))


class Mode(enum.Enum):
    TRAIN = 1


class AttributeDict(dict):
    pass


@every_protocol
def test_unknown_objects_become_placeholders(protocol):
    linked = argparse.Namespace(next=None)
    linked.next = argparse.Namespace(next=linked)
    extras = [
        Path("a"),
        datetime.timedelta(1),
        np.array([None]),
        np.zeros(1, "i4,f4"),
        len,
        range(3),
    ]
    extras += [np.random.default_rng(0), collections.Counter("ab"), linked]
    saved = {"w": np.ones(2), Mode.TRAIN: extras, "config": AttributeDict(w=np.ones(2))}
    (_, weight), (mode, extras), (_, config) = through_pickle(saved, protocol).items()
    assert weight.tolist() == [1, 1]
    assert all(isinstance(each, ops.Placeholder) for each in [mode, config, *extras])
    assert extras[2].name == extras[3].name == "numpy.ndarray"
    assert extras[-1].state["next"].state["next"] is extras[-1]
    assert config.name.endswith("AttributeDict")
    assert (config.entries or config.args[0])["w"].tolist() == [1, 1]
    assert pickle.loads(pickle.dumps(config)).name == config.name


@pytest.mark.parametrize("function", ["os\nmkdir", "builtins\neval", "this\ns"])
def test_nothing_that_a_file_names_is_imported_or_called(function, tmp_path):
    argument = str(tmp_path / "made")
    if "eval" in function:
        argument = f"__import__('os').mkdir({argument!r})"
    loaded = ops.load(io.BytesIO(f"c{function}\n(V{argument}\ntR.".encode()))
    assert (loaded.name, loaded.args) == (function.replace("\n", "."), (argument,))
    assert not os.listdir(tmp_path) and "this" not in sys.modules


def test_pickles_that_follow_each_other_in_a_stream():
    stream = io.BytesIO(b"".join(pickle.dumps(value, 2) for value in (None, [np.ones(1)], 3)))
    assert [ops.load(stream) for _ in range(3)] == [None, [torch.ones(1)], 3]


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
        (b"<!DOCTYPE html>", "was not written by paddle.save"),
        (b"\x80\x04\xff", "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_get_one_sentence(content, message, tmp_path):
    (path := tmp_path / "model.pdparams").write_bytes(content)
    with pytest.raises(ValueError, match=f"^load: {path} {message}[^\n]*$"):
        ops.load(path)


def test_text_file_and_missing_path(tmp_path):
    with pytest.raises(TypeError, match="a path or a binary file"):
        ops.load(io.StringIO())
    with pytest.raises(FileNotFoundError):
        ops.load(tmp_path / "model")


def test_peak_is_near_the_size_of_the_file(tmp_path):
    with (path := tmp_path / "large.pdparams").open("wb") as file:
        pickle.dump({"a": np.ones(200_000_000, "int8"), "b": np.ones(50_000_000, "int8")}, file, 4)
    assert 240e6 < peak_bytes_to_load(path) < 265e6
