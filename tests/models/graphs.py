"""The recorded models, and a writer of graphs that Paddle itself would never export."""

import json
import struct

import numpy as np
import pytest
import torch

from models.compare import tensors_of
from support.suites import ROOT

RECORDINGS = ROOT / "tests/models/recordings"
OLD, NEW = RECORDINGS / "2.6.2", RECORDINGS / "3.3.1"
each_version = pytest.mark.parametrize("version", [OLD, NEW], ids=lambda path: path.name)
# Each dtype's number in a weight file, and its name in a graph.
STORED_TYPES = {
    torch.float32: (5, "f32"),
    torch.complex64: (23, "c64"),
    torch.complex128: (24, "c128"),
}


def recorded(folder, device="cpu", run="expected.npz"):
    """The inputs by name, and the outputs."""
    saved = np.load(folder / run)
    return tensors_of(saved, "input", device), list(tensors_of(saved, "output", device).values())


def record_of(tensor):
    """A tensor as in a .pdiparams file. Its sizes are under 128."""
    description = bytes([0x08, STORED_TYPES[tensor.dtype][0]])
    description += b"".join(bytes([0x10, size]) for size in tensor.shape)
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description + tensor.numpy().tobytes()


def attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [attribute(each) for each in value]}
    kinds = {bool: "bool", int: "i64", float: "f64", str: "str"}
    return {"#": f"0.a_{kinds[type(value)]}", "D": value}


class JsonGraph:
    """Each method adds an operator, and returns the id of its result, by default of float32."""

    def __init__(self, version=4):
        self.version, self.nodes, self.weights = version, [], {}

    def result(self, shape, lod=(), of="f32"):
        element = {"#": f"0.t_{of}"}
        declared = {"#": "0.t_dtensor", "D": [element, list(shape), "NCHW", list(lod), 0]}
        return {"%": len(self.nodes) + 1, "TT": declared}

    def add(self, type, *operands, shape=(-1, 2), lod=(), of="f32", **attributes):
        node = {"#": f"1.{type}", "I": [{"%": each} for each in operands]}
        node["A"] = [{"N": name, "AT": attribute(value)} for name, value in attributes.items()]
        self.nodes.append(node | {"O": [self.result(shape, lod, of)]})
        return len(self.nodes)

    def input(self, name="x", **options):
        return self.add("data", name=name, **options)

    def number(self, value, shape=(1,)):
        number = self.add("full", shape=shape, value=value, dtype="float32")
        self.nodes[-1]["A"].append({"N": "shape", "AT": attribute(list(shape))})
        return number

    def integers(self, *values):
        return self.add("full_int_array", shape=[len(values)], of="i64", value=list(values))

    def weight(self, name, tensor):
        self.weights[name] = tensor
        result = self.result(tensor.shape, of=STORED_TYPES[tensor.dtype][1])
        self.nodes.append({"#": "p", "A": [0, 1, 1, name], "O": result, "OA": [1, 0, 1]})
        return len(self.nodes)

    def save(self, folder, *outputs, combined=True):
        for column, output in enumerate(outputs):
            self.add("fetch", output, name=f"out{column}", col=column)
        program = {"regions": [{"blocks": [{"args": [], "ops": self.nodes}]}]}
        document = {"base_code": {"magic": "pir", "version": self.version}, "program": program}
        folder.mkdir(exist_ok=True)
        (folder / "inference.json").write_text(json.dumps(document))
        if combined and self.weights:
            records = [record_of(self.weights[name]) for name in sorted(self.weights)]
            (folder / "inference.pdiparams").write_bytes(b"".join(records))
        return folder
