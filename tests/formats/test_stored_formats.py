"""Programs and pickles from earlier versions keep working.

Format 1 is commit 25b98ab, format 2 is commit ba203d4, and format 3 is commit 7ffb450.
"""

import pytest
import torch

import torch_paddle_ops as ops
from formats.record import FOLDER, parameters_of, public_callables
from support.harness import KernelLog

pytestmark = pytest.mark.host


@pytest.fixture(params=[1, 2, 3], ids="format-{}".format)
def stored(request):
    return torch.load(FOLDER / f"format-{request.param}.pt", weights_only=False)


def assert_gives_the_stored_output(module, record):
    with KernelLog() as log:
        torch.testing.assert_close(module(*record["arguments"]), record["output"])
    assert log.names or not ops.build_info()["kernels"]


def test_pickled_layers(stored):
    assert {f"nn.{record['name']}" for record in stored["layers"]} == {
        name for name in stored["signatures"] if name.count(".") == 1
    }
    for record in stored["layers"]:
        assert repr(record["layer"]) == repr(getattr(ops.nn, record["name"])(**record["options"]))
        assert_gives_the_stored_output(record["layer"], record)
        options = record["options"].items()
        held = {name for name, value in options if torch.is_tensor(value) and value.dim()}
        assert set(record["layer"].state_dict()) == held | set(record["state_dict"])


def test_pickled_fx_graphs(stored):
    for record in [*stored["layers"], stored["program"]]:
        assert_gives_the_stored_output(record["graph"], record)


@pytest.mark.parametrize("operator", ["multiclass_nms", "matrix_nms", "viterbi_decode"])
@pytest.mark.parametrize("version", [2, 3])
def test_exported_programs(version, operator):
    name = f"format-{version}-{operator}.pt2"
    record = torch.load(FOLDER / f"format-{version}.pt", weights_only=False)["exported"][name]
    exported = torch.export.load(FOLDER / name)
    assert f"torch.ops.torch_paddle_ops.{operator}.default" in exported.graph_module.code
    assert_gives_the_stored_output(exported.module(), record)


def test_state_dicts(stored):
    for record in stored["layers"]:
        options = {
            name: torch.nn.Parameter(torch.zeros_like(value))
            if name in record["state_dict"]
            else value
            for name, value in record["options"].items()
        }
        layer = getattr(ops.nn, record["name"])(**options)
        layer.load_state_dict(record["state_dict"], strict=True)
        assert_gives_the_stored_output(layer, record)


def assert_only_gained_optional_parameters(old, new, name):
    for (*was, old_default), (*now, default) in zip(old, new[: len(old)], strict=True):
        assert now == was and old_default in (None, default), name
    assert all(default is not None for _, _, default in new[len(old) :]), name


def test_signatures_only_gain_optional_parameters_at_the_end(stored):
    for name, old in stored["signatures"].items():
        assert_only_gained_optional_parameters(old, parameters_of(public_callables()[name]), name)
