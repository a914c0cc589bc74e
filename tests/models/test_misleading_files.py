"""Files whose declarations and marks say less, or more, than Paddle's kernels go by."""

import pickle
import shutil

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.cases.case import JSON, PDMODEL
from models.compare import assert_gives_every_run, assert_saves_the_same_files, converted_model
from models.graphs import OLD, JsonGraph
from models.test_module import last_value_from
from models.test_operators import run_in_paddle
from torch_paddle_ops.models.convert import write_source


@pytest.mark.parametrize("format", [JSON, pytest.param(PDMODEL, marks=pytest.mark.slow)])
def test_models_saved_as_users_do(format, device, tmp_path):
    """One test, so that Paddle starts once."""
    root = tmp_path / "exports"
    run_in_paddle(format, "export_as_users_do.py", root)
    for folder in sorted(root.iterdir()):
        model = ops.load_model(folder).to(device)
        assert_saves_the_same_files(model, folder, tmp_path / "saved" / folder.name)
        write_source(folder, tmp_path / folder.name)
        forms = {"loaded": model, "optimised": ops.optimize_for_inference(model)}
        forms["converted"] = converted_model(tmp_path / folder.name, device)
        for kind, form in forms.items():
            with torch.no_grad():
                assert_gives_every_run(form, ["x"], folder, 1e-5, f"{folder.name}, {kind}", device)
    check_free_sizes(root)
    check_frozen_norm(ops.load_model(root / "classifier"), converted_model(tmp_path / "classifier"))
    if format == JSON:
        check_stopped_gradients(root)


def check_free_sizes(root):
    folder, image = root / "size_built_in", torch.ones(1, 3, 14, 10)  # which also reshapes to 48
    with pytest.raises(ValueError, match=r"with shape \(\?, 3, 8, 10\), but has shape"):
        ops.load_model(folder)(image)
    backbone = ops.load_model(folder, outputs=[last_value_from(folder, "relu")])
    assert backbone(image).shape == (1, 4, 12, 8)
    with pytest.raises(ValueError, match=r"with shape \(\?, 3, \?, \?\), but has shape"):
        backbone(image[:, :2])


def modes_of_norms(model):
    return [each.training for each in model.modules() if isinstance(each, nn.BatchNorm2d)]


def check_frozen_norm(model, converted):
    assert modes_of_norms(model.train()) == modes_of_norms(converted.train()) == [False, True]
    model.frozen_norms.clear()
    assert modes_of_norms(model.train()) == [True, True]


def check_stopped_gradients(root):
    for name, count in [("under_no_grad", 2), ("stopped", 2), ("saved_under_no_grad", 4)]:
        model = ops.load_model(root / name)
        model(torch.ones(3, 4)).sum().backward()
        assert [each.grad is not None for each in model.parameters()].count(True) == count, name


def test_operator_that_needs_a_rank_in_doubt_checks_it(device, tmp_path):
    graph = JsonGraph()
    squeezed = graph.add("squeeze", graph.input(shape=[-1, 2]), graph.integers(0), shape=[2])
    result = graph.add("logsumexp", squeezed, axis=[], keepdim=True, shape=[1])
    model = ops.load_model(graph.save(tmp_path, result)).to(device)
    x = torch.randn(2, 2, device=device)
    assert_close(model(x[:1]), x[0].logsumexp(0, keepdim=True))
    with pytest.raises(ValueError, match=r"'squeeze_0' should have 1 dimensions .* shape \(2, 2\)"):
        model(x)


@pytest.mark.host
def test_squeeze_of_an_open_size_is_exported_only_with_it_fixed(tmp_path):
    graph = JsonGraph()
    result = graph.add("squeeze", graph.input(shape=[-1, 2]), graph.integers(0), shape=[2])
    model = ops.load_model(graph.save(tmp_path, result))
    with pytest.raises(RuntimeError, match="the rank of a squeezed value depends on a size"):
        torch.export.export(model, (torch.ones(3, 2),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    assert torch.export.export(model, (torch.ones(1, 2),)).module()(torch.ones(1, 2)).shape == (2,)


@pytest.mark.host
def test_pickle_named_model_beside_the_graph(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in (OLD / "classifier").glob("inference.*"):
        shutil.copy(file, folder / file.name.replace("inference", "model"))
    (folder / "model").write_bytes(pickle.dumps({"window": 24}))
    for path in (folder, folder / "model"):
        assert ops.load_model(path).input_names == ["image"]
    assert_saves_the_same_files(ops.load_model(folder), folder, tmp_path / "saved")


@pytest.mark.host
def test_safetensors_file_with_float64(tmp_path):
    weights = {"w": torch.tensor([0.1], dtype=torch.float64)}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    assert_close(ops.load(tmp_path / "model.safetensors"), weights, rtol=0, atol=0)
