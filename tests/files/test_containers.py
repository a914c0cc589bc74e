"""load() of safetensors, shards, folders and tars."""

import gzip
import io
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import torch_paddle_ops as ops
from files.samples import FILES, assert_equal, peak_bytes_to_load, tar_of, versions

pytestmark = pytest.mark.host
RECORD = (FILES / "3.3.1/variables/fc_0.w_0").read_bytes()
SQUARE = torch.tensor([[0.5, 1.5], [2.5, 3.5]])


def saved(**values):
    return pickle.dumps({key: np.array([value], "float32") for key, value in values.items()}, 4)


def state(**values):
    return {key: torch.tensor([float(value)]) for key, value in values.items()}


def index_of(**shards):
    return json.dumps({"metadata": {}, "weight_map": shards}).encode()


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(params=["folder", "tar", "gz", "bz2", "xz", "open tar"])
def pack(request, tmp_path):
    """Gives a function that loads these files, from a folder or from a kind of tar."""

    def pack(files):
        if request.param == "folder":
            folder = write_folder(tmp_path / "packed", files)
            return lambda **options: ops.load(folder, **options)
        content = tar_of(files, "" if "tar" in request.param else request.param)
        if request.param == "open tar":
            return lambda **options: ops.load(io.BytesIO(content), **options)
        (tmp_path / "packed").write_bytes(content)
        return lambda **options: ops.load(tmp_path / "packed", **options)

    return pack


def test_safetensors_from_paddle():
    path = FILES / "3.3.1/state.safetensors"
    expected = {"weight": SQUARE, "half": torch.tensor([1, 2.5]).bfloat16()}
    assert_equal(ops.load(path), expected)
    assert_equal(ops.load(io.BytesIO(path.read_bytes())), expected)


def test_safetensors_through_numpy_keeps_bfloat16_as_uint16():
    content = safetensors.numpy.save({"w": np.array([16256], np.uint16)}, {"format": "np"})
    assert_equal(ops.load(io.BytesIO(content)), {"w": torch.ones(1).bfloat16()})


def test_safetensors_that_starts_like_a_pickle():
    contents = (safetensors.torch.save(state(w=1), {"a": "x" * size}) for size in range(500, 700))
    content = next(each for each in contents if each.startswith(b"\x80\x02"))
    assert_equal(ops.load(io.BytesIO(content)), state(w=1))


def test_safetensors_outlive_their_file(tmp_path):
    safetensors.torch.save_file({"w": torch.ones(10_000)}, path := tmp_path / "a.safetensors")
    loaded = ops.load(path)
    path.write_bytes(b"")
    assert loaded["w"].sum() == 10_000


def test_safetensors_from_torch_is_refused(pack):
    load = pack({"model.safetensors": safetensors.torch.save(state(w=1), {"format": "pt"})})
    with pytest.raises(ValueError, match=r"model\.safetensors.* is marked `format: pt`.*load_file"):
        load()


SHARDS = {
    "run/model.index.json": index_of(b="2.safetensors", a="1.pdparams", c="./2.safetensors"),
    "run/1.pdparams": saved(a=1),
    "run/2.safetensors": safetensors.torch.save(state(b=2, c=3)),
}


def test_shards_of_either_format(pack):
    loaded = pack(SHARDS)()
    assert_equal(loaded, state(a=1, b=2, c=3))
    assert list(loaded) == ["b", "a", "c"]


def test_index_in_a_cache_of_links(tmp_path):
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for number, (name, content) in enumerate(SHARDS.items()):
        write_folder(tmp_path, {f"blobs/{number}": content})
        (snapshot / name.removeprefix("run/")).symlink_to(f"../../blobs/{number}")
    for path in (snapshot / "model.index.json", snapshot, tmp_path):
        assert_equal(ops.load(path), state(a=1, b=2, c=3))


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("absent.pdparams", "needs shards that are missing: 'run/absent.pdparams'"),
        ("other.pdparams", "puts 'a' in 'run/other.pdparams', which lacks it"),
        ("model.index.json", "was not written by paddle.save"),
        *[
            (name, "as a shard, which is no file inside its folder")
            for name in ("../up.pdopt", "x/../../up.pdopt", "/up.pdopt", "..\\up", "C:up", "\0", 3)
        ],
    ],
)
def test_bad_index(shard, message, pack):
    files = {"run/model.index.json": index_of(a=shard), "up.pdopt": saved(a=1)}
    load = pack(files | {"run/other.pdparams": saved(b=1)})
    with pytest.raises(ValueError, match=message):
        load(member="run/model.index.json")


def test_open_index_and_other_json():
    with pytest.raises(ValueError, match="is an index, whose shards lie beside it; pass its path"):
        ops.load(io.BytesIO(index_of(a="1.pdparams")))
    with pytest.raises(ValueError, match="is JSON, but no index of shards"):
        ops.load(io.BytesIO(b'\xef\xbb\xbf {"hidden_size": 8}'))


def test_weights_win_over_the_rest_of_a_training_run(pack, tmp_path):
    files = {"run/best.pdopt": saved(moment=2), "run/best.pdparams": saved(w=1), "run/log": b"text"}
    files["run/optimizer.pdopt.index.json"] = index_of(moment="best.pdopt")
    load = pack(files | {"run/._best.pdparams": b"\0\5\x16\7", "run/best.pdmodel": b"\n"})
    assert_equal(load(), state(w=1))
    assert_equal(load(member="./run/best.pdopt"), state(moment=2))
    assert os.listdir(tmp_path) in ([], ["packed"])


def test_several_checkpoints_are_listed_and_member_picks_one(pack):
    load = pack({"a/model.pdparams": saved(w=1), "b/model.pdparams": saved(w=2)})
    with pytest.raises(ValueError, match=r"member=: 'a/model\.pdparams', 'b/model\.pdparams'$"):
        load()
    assert_equal(load(member="a/model.pdparams"), state(w=1))
    assert_equal(load(member="b/"), state(w=2))
    for absent in ("c", "../packed/a"):
        with pytest.raises(ValueError, match=f"has no member '{absent}'; it holds 'a/model"):
            load(member=absent)


@pytest.mark.parametrize(
    "names",
    [
        ["det/inference.json", "det/inference.pdiparams"],
        ["inference.pdmodel", "inference.pdiparams.info"],
        ["__model__", "fc_0.w_0"],
    ],
    ids=str,
)
def test_exported_model(names, pack):
    with pytest.raises(ValueError, match="is an exported model"):
        pack(dict.fromkeys(names, RECORD))()


def test_combined_weights_are_not_taken_for_one_variable(pack):
    with pytest.raises(ValueError, match=r"params.* is part of an exported model"):
        pack({"model": b"\n", "params": RECORD * 2})()


def test_folder_without_a_checkpoint(pack):
    with pytest.raises(ValueError, match=r"holds no checkpoint, only 'notes\.txt'"):
        pack({"notes.txt": b"text"})()


@versions
def test_folder_of_variables(folder):
    loaded = ops.load(folder / "variables")
    assert_equal(loaded.pop("fc_0.w_0"), SQUARE)
    assert_equal(loaded.pop("empty"), torch.zeros(0, 3))
    assert_equal(loaded.pop("scalar"), torch.tensor(-2.5))
    assert len(loaded) == 12
    for name, tensor in loaded.items():
        assert_equal(tensor, torch.tensor([1, 0, 2.5]).to(getattr(torch, name)))
        tensor.zero_()


def test_variables_below_one_folder_and_with_a_slash_or_lod(pack):
    offsets = np.array([1, 16, 0, 2], "<u8").tobytes()  # one level, of two offsets
    files = {"old/w": RECORD, "old/block/w": RECORD[:4] + offsets + RECORD[12:], "README": b"text"}
    assert_equal(pack(files)(), {"block/w": SQUARE, "w": SQUARE})


def test_member_of_a_plain_file_and_a_compressed_pickle():
    with pytest.raises(ValueError, match="neither a folder nor a tar"):
        ops.load(io.BytesIO(saved(w=1)), member="a")
    with pytest.raises(ValueError, match="holds no tar; decompress it first"):
        ops.load(io.BytesIO(gzip.compress(saved(w=1))))


def test_tar_from_a_pipe_is_told_to_use_a_file():
    reader, writer = os.pipe()
    os.write(writer, tar_of({"a.pdparams": saved(w=1)}))
    os.close(writer)
    with open(reader, "rb") as stream, pytest.raises(ValueError, match="save it to a file first"):
        ops.load(stream)


@pytest.mark.parametrize("kind", ["safetensors", "shards", "gz", "variables"])
def test_peak_is_near_the_size_of_the_weights(kind, tmp_path):
    arrays = {"a": np.ones(80_000_000, "int8"), "b": np.ones(20_000_000, "int8")}
    path = tmp_path
    if kind == "safetensors":
        safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
    elif kind == "shards":
        files = {key: pickle.dumps({key: array}, 5) for key, array in arrays.items()}
        write_folder(tmp_path, files | {"model.index.json": index_of(a="a", b="b")})
    elif kind == "gz":
        archive = tar_of({"model.pdparams": pickle.dumps(arrays, 4)})
        (path := tmp_path / "run.tgz").write_bytes(gzip.compress(archive, 1))
    else:
        description = b"\x08\x15\x10\x80\xc2\xd7\x2f"  # int8, and a size of 10^8
        (tmp_path / "w").write_bytes(bytes(16) + b"\7\0\0\0" + description + bytes(10**8))
    assert 95e6 < peak_bytes_to_load(path) < 115e6
