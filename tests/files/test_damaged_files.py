"""Any bytes give load() a result or a truthful ValueError."""

import io
import pickle
import tarfile

import numpy as np
import pytest

import torch_paddle_ops as ops
from files.samples import FILES, tar_of
from support.suites import run_python
from torch_paddle_ops.files import _folders, _pickle_parser

pytestmark = pytest.mark.host
SOUND = pickle.dumps({"w": np.ones(4)}, 4)
DOUBLING = b"q\0h\0\x86"  # t = (t, t)


def load_bytes(content):
    return ops.load(io.BytesIO(content))


def array_of_shape(shape):
    function, arguments, (version, _, *rest) = np.ones(0).__reduce__()

    class Array:
        def __reduce__(self):
            return function, arguments, (version, shape, *rest)

    return pickle.dumps(Array(), 4)


def encoded_many_times():
    text = b"X" + (10**5).to_bytes(4, "little") + b"x" * 10**5
    arguments = b"c_codecs\nencode\nq\0" + text + b"U\6latin1\x86q\1"
    return b"\x80\2(" + arguments + b"h\0h\1R" * 1000 + b"l."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SOUND.replace(b"f8", b"m8"), r"is damaged \(a dtype of times has no unit"),
        (
            SOUND.replace(b"f8", b"f4"),
            r"is damaged \(an array of shape \(4,\) and dtype float32 has 32",
        ),
        (b"\x80\4\x8e" + (2**60).to_bytes(8, "little") + b"abc", "is cut short"),
        (b"\x80\2})" + b"\x85" * 200_000 + b"Ns.", "nests its values more than 100 deep"),
        (b"\x80\2" + b"]" * 600 + b"a" * 599 + b".", "nests its values more than 100 deep"),
        (b"\x80\2})" + DOUBLING * 60 + b"Ns.", "repeats its contents so often"),
        (encoded_many_times(), "repeats its contents so often"),
        (pickle.dumps({i * (2**61 - 1): 0 for i in range(99)}), r"is damaged \(a dict or a set"),
        (b"\x80\2}]Ns.", r"is damaged \(a list is used as a key"),
        (b"\x80\2h\5.", r"is damaged \(the instruction before byte 4 lacks an operand"),
        (array_of_shape((0, 2**61, 2**61)), r"is damaged \(an array has the impossible shape"),
        (array_of_shape((0,) * 1000), r"is damaged \(an array has no proper shape"),
        (array_of_shape((-1,)), r"is damaged \(an array has no proper shape"),
        (bytes(1000), r"is damaged \(it starts with nothing but zeros"),
        (b"[" * 200_000, "was not written by paddle.save"),
        (b'{"a":' + b"[" * 200_000, "starts like an index of shards, but is not whole JSON"),
        (b"class A:\n  pass\n", "was not written by paddle.save, or is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal(content, message):
    with pytest.raises(ValueError, match=f"^load: the file {message}"):
        load_bytes(content)


def test_lengths_that_nothing_needs_are_not_allocated():
    wrong_frame = SOUND[:9] + b"\1" + SOUND[10:]
    assert load_bytes(wrong_frame)["w"].tolist() == [1, 1, 1, 1]
    assert load_bytes(b"\x80\2K\7r\xff\xff\xff\xff.") == 7  # an index of the memo


def test_shared_and_cyclic_values_stay_so():
    doubled = [np.ones(1)]
    for _ in range(40):
        doubled = [doubled, doubled]
    loaded = load_bytes(pickle.dumps(doubled, 4))
    for _ in range(40):
        assert loaded[0] is loaded[1]
        loaded = loaded[0]
    assert loaded[0].tolist() == [1]
    cycle = {}
    cycle["again"] = [cycle]
    loaded = load_bytes(pickle.dumps(cycle))
    assert loaded["again"][0] is loaded


def test_nesting_up_to_the_limit_loads():
    assert str(load_bytes(b"\x80\2" + b"]" * 100 + b"a" * 99 + b".")) == "[" * 100 + "]" * 100


def test_limits_on_instructions_files_and_expansion(monkeypatch):
    archive = tar_of({"a.pdparams": SOUND, "b": bytes(10**7), "c": b""}, "bz2")
    monkeypatch.setattr(_folders, "_FREE_EXPANSION", 10**6)
    with pytest.raises(ValueError, match="would expand to over"):
        load_bytes(archive)
    monkeypatch.setattr(_folders, "MAX_FILES", 1)
    with pytest.raises(ValueError, match=r"holds more than \S+ files"):
        load_bytes(archive)
    monkeypatch.setattr(_pickle_parser, "MAX_OBJECTS", 5)
    with pytest.raises(ValueError, match="more than 5 objects"):
        load_bytes(SOUND)
    monkeypatch.setattr(_pickle_parser, "MAX_INSTRUCTIONS", 4)
    with pytest.raises(ValueError, match="more than 4 pickle instructions"):
        load_bytes(SOUND)


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_that_is_cut_short(compression):
    whole = tar_of({"a.pdopt": SOUND, "a.pdparams": SOUND}, compression)
    for size in range(512, 2560, 64) if not compression else range(10, len(whole), 7):
        with pytest.raises(ValueError, match=r"^load: the file is .*cut short"):
            load_bytes(whole[:size])


def test_tar_with_a_bad_header_or_checksum_hides_nothing():
    files = {"a.pdopt": SOUND, "a.pdparams": SOUND}
    bad_header = bytearray(tar_of(files))
    bad_header[1024] ^= 1
    with pytest.raises(ValueError, match="the header at byte 1024 cannot be read"):
        load_bytes(bad_header)
    bad_checksum = bytearray(tar_of(files, "gz"))
    bad_checksum[-5] ^= 1
    with pytest.raises(ValueError, match="CRC check failed"):
        load_bytes(bad_checksum)
    long_header = tarfile.TarInfo("a")
    long_header.type, long_header.size = tarfile.XHDTYPE, 2**32
    with pytest.raises(ValueError, match="a header states a size of 4294967296 bytes"):
        load_bytes(long_header.tobuf())


def test_safetensors_with_a_packed_dtype(tmp_path):
    header = b'{"w":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}}'
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(ValueError, match="holds F4, a packed dtype"):
        ops.load(tmp_path / "a")


def test_variable_cut_at_any_byte(tmp_path):
    whole = (FILES / "3.3.1/variables/fc_0.w_0").read_bytes()
    (tmp_path / "sound").write_bytes(whole)
    for size in range(4, len(whole)):
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"^load: {tmp_path}/cut is cut short"):
            ops.load(tmp_path)


def test_seeded_mutations(request, tmp_path):
    count = 200_000 if request.config.getoption("fuzz") else 3000
    progress = tmp_path / "seed"
    environment = {"FUZZ_PROGRESS": str(progress)}
    result = run_python("-m", "files.fuzz_load", count, environment=environment, check=False)
    assert result.returncode == 0, f"seed {progress.read_text()}: {result.stderr[-3000:]}"
    loaded, refused = map(int, result.stdout.split())
    assert loaded + refused == count
    assert min(loaded, refused) > count // 50
