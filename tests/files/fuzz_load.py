"""Feeds load() seeded mutations of our own files, under caps on memory and time.

Run as `python -m files.fuzz_load <count> [<first seed>]`. A crash or a hang ends the process, and
the seed that caused it is in the file $FUZZ_PROGRESS, if that is set.
"""

import bz2
import collections
import datetime
import faulthandler
import gzip
import io
import json
import lzma
import mmap
import os
import pickle
import pickletools
import random
import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import torch_paddle_ops as ops
from files.samples import FILES, tar_of

SECONDS_EACH = 10
EXTRA_MEMORY = 1 << 30
NUMBERS = [0, 1, 2, 127, 128, 255, 256, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**62, -1]
WORDS = [
    b"f8",
    b"m8",
    b"M8",
    b"O8",
    b"V8",
    b"U0",
    b"S9",
    b"b1",
    b"u2",
    b"../",
    b"-1",
    b"1e9",
    b"[[",
]
INSTRUCTIONS = [opcode.code.encode("latin1") for opcode in pickletools.opcodes]


def pickles():
    values = np.arange(24, dtype="float32").reshape(2, 3, 4)
    mixed = {
        "arrays": [values.T, values.transpose(1, 0, 2), values.astype(">i2"), np.array(["ab", ""])],
        "others": (np.array([None]), np.datetime64("2020-01-02"), np.str_(""), np.float32(1)),
        "plain": [{1, (2, 3)}, frozenset("a"), b"\xff", bytearray(2), 1j, 2**70],
        (1, 2): collections.OrderedDict(day=datetime.date(2020, 1, 2), path=Path("a")),
    }
    cut = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    sliced = {"w@@.0": np.ones(3), "w@@.1": np.ones(1), "UnpackBigParamInfor@@": cut}
    made = [pickle.dumps(mixed, protocol) for protocol in range(6)] + [pickle.dumps(sliced, 2)]
    return made + [path.read_bytes() for path in sorted(FILES.glob("*/*.pd*")) if path.is_file()]


def folders():
    """Each is the contents of its files, by name."""
    tensors = {"a": torch.ones(2, 3), "b": torch.ones(0, 2), "c": torch.ones(2).bfloat16()}
    index = json.dumps({"weight_map": {"a": "1.safetensors", "w": "2.pdparams"}}).encode()
    shards = {
        "run/model.index.json": index,
        "run/1.safetensors": safetensors.torch.save(tensors, {"format": "np"}),
        "run/2.pdparams": pickle.dumps({"w": np.ones(2)}, 4),
    }
    variables = {path.name: path.read_bytes() for path in sorted(FILES.glob("3.3.1/variables/*"))}
    return [shards, variables, {"n" * 120 + ".safetensors": shards["run/1.safetensors"]}]


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 1, 2, 3, 8])):
        at = generator.randrange(len(data) + 1)
        size = generator.choice([1, 1, 2, 4, 8, 30])
        source = generator.randrange(len(data) + 1)
        match generator.randrange(9):
            case 0:
                data[at : at + 1] = generator.randbytes(1)
            case 1:
                data[at : at + 1] = bytes(
                    byte ^ 1 << generator.randrange(8) for byte in data[at : at + 1]
                )
            case 2:
                data[at : at + size] = (generator.choice(NUMBERS) % 256**size).to_bytes(
                    size, "little"
                )
            case 3:
                del data[at : at + size]
            case 4:
                data[at:at] = generator.choice(INSTRUCTIONS) * generator.choice([1, 1, 1, 3, 2000])
            case 5:
                data[at:at] = data[source : source + size] * generator.choice([1, 1, 50])
            case 6:
                data[at : at + size] = data[source : source + size]
            case 7:
                data[at : at + 2] = generator.choice(WORDS)
            case 8:
                del data[at:]
    return bytes(data)


def with_valid_checksums(archive):
    """So that a mutated header of a tar is believed."""
    archive = bytearray(archive)
    for at in range(0, len(archive) - 511, 512):
        if archive[at + 257 : at + 262] == b"ustar":
            archive[at + 148 : at + 156] = b" " * 8
            archive[at + 148 : at + 156] = b"%06o\0 " % sum(archive[at : at + 512])
    return bytes(archive)


def make_input(generator, all_pickles, all_folders, scratch):
    kind = generator.random()
    if kind < 0.6:
        return io.BytesIO(mutated(generator.choice(all_pickles), generator))
    files = dict(generator.choice(all_folders))
    if kind < 0.85:
        name = generator.choice(sorted(files))
        files[name] = mutated(files[name], generator)
    if kind < 0.75:
        for path in [path for path in scratch.rglob("*") if path.is_file()]:
            path.unlink()
        for name, content in files.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_bytes(content)
        return scratch
    archive = tar_of(files).rstrip(b"\0") + bytes(2048)
    if 0.85 <= kind < 0.95:
        archive = with_valid_checksums(mutated(archive, generator))
    elif kind >= 0.95:
        compress = generator.choice(
            [gzip.compress, bz2.compress, lambda x: lzma.compress(x, preset=0)]
        )
        archive = mutated(compress(archive), generator)
    return io.BytesIO(archive)


def run_under_caps(attempt, count, first_seed, prefixes):
    """Each attempt must return, or raise a ValueError that starts with one of the prefixes."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + EXTRA_MEMORY,) * 2)
    faulthandler.enable()
    outcomes = collections.Counter()
    progress = os.open(os.environ.get("FUZZ_PROGRESS", os.devnull), os.O_WRONLY | os.O_CREAT)
    for seed in range(first_seed, first_seed + count):
        os.pwrite(progress, b"%12d" % seed, 0)
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        try:
            attempt(seed)
            outcomes["loaded"] += 1
        except ValueError as error:
            assert str(error).startswith(prefixes), seed
            assert "MemoryError" not in str(error), seed
            outcomes["refused"] += 1
    faulthandler.cancel_dump_traceback_later()
    print(outcomes["loaded"], outcomes["refused"])


def main(count, first_seed=0):
    all_pickles, all_folders = pickles(), folders()
    ops.load(io.BytesIO(all_pickles[0]))  # which imports the readers
    with tempfile.TemporaryDirectory() as scratch:

        def load_mutation(seed):
            ops.load(make_input(random.Random(seed), all_pickles, all_folders, Path(scratch)))

        run_under_caps(load_mutation, count, first_seed, "load: ")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
