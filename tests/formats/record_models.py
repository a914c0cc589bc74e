"""Stores what users may keep of a loaded model, for test_stored_models.py.

Run it once for a new format, in tests/, with both Paddles installed and that commit's package
importable: `python -m formats.record_models <version>`. It writes a folder for each model:

    export/       what Paddle saved
    source/       what `convert` wrote
    models.pt     the pickled models, their state dicts, and the outputs of one call
    *.pt2         exported programs, for a few
"""

import dataclasses
import re
import shutil
import sys
import tarfile
import tempfile
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import torch_paddle_ops as ops
from formats.record import FOLDER, parameters_of, save_program
from models.cases.case import JSON, PDMODEL
from models.compare import arrays_of
from models.graphs import NEW, OLD, JsonGraph
from models.test_module import last_value_from
from models.test_operators import run_in_paddle
from support.suites import run_python

# With the other models, these cases of the operators call every function that code can name.
CASES = {
    JSON: """
        assign_value-0 bitwise_right_shift-0 clip-0 clip-5 equal_all-0 gather-8 gather_nd-0
        fake_channel_wise_quantize_dequantize_abs_max-0 lp_pool2d-0 max_pool2d_with_index-0 nms-0
        pad3d-6 pool2d-5 pool3d-2 rnn-6 rrelu-0 spectral_norm-0 unique-0
    """,
    PDMODEL: """
        arange-0 old.bicubic_interp-0 box_clip-1 cholesky-0 cross-0 divide-3 flash_attn-0 round-0
        fake_quantize_abs_max-1 gather_tree-0 max_pool2d_with_index-4 multiclass_nms-0 pool2d-27
        reshape-3 scatter_nd_add-0 set_value-0 strided_slice-0
    """,
}
EXPORTED = ["classifier-3.3.1", "one_stage-2.6.2"]


def write_exports(root):
    for version in (OLD, NEW):
        for folder in version.iterdir():
            shutil.copytree(folder, root / f"{folder.name}-{version.name}")
    for format, cases in CASES.items():
        pattern = f"^({'|'.join(cases.split())})$"
        run_in_paddle(format, "export_cases.py", root, "--all-cases", "--only", pattern)
    run_in_paddle(JSON, "export_rewrites.py", root)


def inputs_in(export):
    """Those of its first recorded run."""
    arrays = arrays_of(np.load(min(export.glob("*.npz"))), "input")
    return {name: torch.tensor(array) for name, array in arrays.items()}


def write_wide_graph(folder):
    """A convolution with enough channels for Winograd's method, and a factor past float16's."""
    graph, shape = JsonGraph(), (-1, 16, 16, 16)
    x, weight = graph.input(shape=shape), graph.weight("wide.w_0", torch.randn(16, 16, 3, 3) / 12)
    y = graph.add("conv2d", x, weight, strides=[1, 1], paddings=[1, 1], shape=shape)
    y = graph.add("silu", graph.add("add", y, x, shape=shape), shape=shape)
    graph.save(folder, y, graph.add("scale", x, graph.number(1e9), shape=shape))
    return {"x": torch.randn(1, 16, 16, 16)}


def loaded(export, **options):
    model = ops.load_model(export, **options)
    # A folder that is the same wherever this runs, and that no test will find.
    model.origin = dataclasses.replace(model.origin, path="/home/owner/export")
    return model


@torch.no_grad()
def record_model(export, inputs, folder):
    shutil.copytree(export, folder / "export", ignore=shutil.ignore_patterns("*.npz"))
    run_python("-m", "torch_paddle_ops", "convert", folder / "export", folder / "source")
    models = {"loaded": loaded(folder / "export")}
    models["optimised"] = ops.optimize_for_inference(models["loaded"])
    models["optimised in float64"] = ops.optimize_for_inference(loaded(folder / "export").double())
    if export.name.startswith("classifier"):
        models["cut"] = loaded(folder / "export", outputs=[last_value_from(export, "relu")])

    record = {
        "inputs": inputs,
        "models": models,
        "state_dicts": {kind: model.state_dict() for kind, model in models.items()},
        "outputs": {kind: model(**inputs) for kind, model in models.items()},
    }
    torch.save(record, folder / "models.pt")
    for kind in ("loaded", "optimised") if export.name in EXPORTED else ():
        arguments = tuple(inputs[name] for name in models[kind].input_names)
        save_program(models[kind], arguments, folder / f"{kind}.pt2")


def runtime_signatures(root):
    """Of each function of runtime/ that the code of a recorded model calls."""
    names = set()
    for path in root.glob("*/models.pt"):
        for model in torch.load(path, weights_only=False)["models"].values():
            names.update(re.findall(r"runtime\.(\w+)\.(\w+)", model.code))
    return {
        f"{module}.{name}": parameters_of(
            getattr(import_module(f"torch_paddle_ops.models.runtime.{module}"), name)
        )
        for module, name in sorted(names)
    }


def without_owner_or_time(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def record(version, exports, root):
    write_exports(exports)
    inputs = {each: inputs_in(each) for each in sorted(exports.iterdir())}
    inputs[exports / "wide"] = write_wide_graph(exports / "wide")
    for export, tensors in inputs.items():
        record_model(export, tensors, root / export.name)
    torch.save(runtime_signatures(root), root / "signatures.pt")
    with tarfile.open(FOLDER / f"format-{version}-models.tar.xz", "w:xz") as archive:
        archive.add(root, ".", filter=without_owner_or_time)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as exports, tempfile.TemporaryDirectory() as root:
        record(sys.argv[1], Path(exports), Path(root))
