"""save_model. compare.py also saves every case of the operators, and compares the bytes."""

import copy
import io
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.cases.case import JSON
from models.compare import assert_saves_the_same_files
from models.graphs import NEW, OLD, JsonGraph, each_version, record_of, recorded
from models.test_module import each_model, last_value_from
from models.test_operators import run_in_paddle
from support.harness import each


def tuned(model):
    with torch.no_grad():
        for tensor in [*model.parameters(), *model.buffers()]:
            if tensor.is_floating_point():
                tensor.mul_(1 + torch.rand_like(tensor) / 4)
    return model


def test_paddle_runs_the_tuned_models(device, tmp_path):
    results = {}
    for version in (OLD, NEW):
        for name in ("classifier", "tagger", "decoder"):
            model, (inputs, before) = (
                tuned(ops.load_model(version / name).to(device)),
                recorded(version / name, device),
            )
            folder = tmp_path / f"{name}-{version.name}"
            ops.save_model(model, folder)
            results[folder] = each(model(**inputs))
            assert not torch.allclose(results[folder][0], before[0], atol=1e-3)
    run_in_paddle(JSON, "run_saved.py", *results)
    for folder, outputs in results.items():
        in_paddle = np.load(folder / "paddle.npz").values()
        assert_close([torch.tensor(y, device=device) for y in in_paddle], outputs)


@each_version
@each_model
def test_copies_and_wrappers_save_the_same_bytes(version, name, device, tmp_path):
    source = shutil.copytree(version / name, tmp_path / "source")
    model = ops.load_model(source).to(device)
    shutil.rmtree(source)
    torch.save(model, pickled := io.BytesIO())
    variants = [
        torch.load(io.BytesIO(pickled.getvalue()), weights_only=False),
        copy.deepcopy(model).double().to(memory_format=torch.channels_last),
        nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)),
        nn.DataParallel(torch.compile(model)),
    ]
    for number, variant in enumerate(variants):
        assert_saves_the_same_files(variant, version / name, tmp_path / str(number))


@pytest.mark.host
def test_a_file_for_each_weight(tmp_path):
    graph, weight = JsonGraph(), torch.randn(2, 2)
    result = graph.add("matmul", graph.input(), graph.weight("w", weight))
    source = graph.save(tmp_path / "source", result, combined=False)
    (source / "w").write_bytes(record_of(weight))
    assert_saves_the_same_files(ops.load_model(source), source, tmp_path / "saved")


@each_version
def test_cut_model_reads_the_dropped_weights_from_its_source(version, device, tmp_path):
    source = shutil.copytree(version / "classifier", tmp_path / "source")
    backbone = tuned(ops.load_model(source, outputs=[last_value_from(source, "relu")]).to(device))
    kept = {name: tensor.cpu() for name, tensor in backbone.state_dict().items()}
    expected = ops.load_model(source).state_dict() | kept
    ops.save_model(backbone, tmp_path / "first")
    assert_close(ops.load_model(tmp_path / "first").state_dict(), expected, rtol=0, atol=0)

    moved = source.rename(tmp_path / "moved")
    with pytest.raises(ValueError, match="does not exist; pass that export as source="):
        ops.save_model(backbone, tmp_path / "second")
    ops.save_model(tuned(ops.load_model(moved)), tmp_path / "other")
    with pytest.raises(ValueError, match="holds other values for"):
        ops.save_model(backbone, tmp_path / "second", source=tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "moved", "other"]
    ops.save_model(backbone, tmp_path / "second", source=moved)
    assert_close(ops.load_model(tmp_path / "second").state_dict(), expected, rtol=0, atol=0)


@pytest.mark.host
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "head", nn.Sequential(m.head)), "'head' was a Linear, and is now"),
        (lambda m: setattr(m, "head", nn.Linear(4, 9)), "'head' held tensors of the shapes"),
        (lambda m: delattr(m, "head"), "'head' has been removed"),
        (lambda m: setattr(m.blocks[0].conv, "stride", (2, 2)), "'blocks.0.conv' had stride"),
        (lambda m: setattr(m, "gain", nn.Parameter(torch.ones(5))), "'gain' should have shape"),
        (lambda m: m.to("meta"), "on the meta device"),
    ],
)
def test_changed_layer_is_refused_by_name(change, message, tmp_path):
    change(model := ops.load_model(OLD / "classifier"))
    with pytest.raises(ValueError, match=message):
        ops.save_model(model, tmp_path / "saved")
    assert not any(tmp_path.iterdir())


@pytest.mark.host
def test_other_refusals(tmp_path):
    model = ops.load_model(OLD / "classifier")
    with pytest.raises(ValueError, match=r"folded this model's layers, such as 'blocks\.0\.conv'"):
        ops.save_model(ops.optimize_for_inference(model), tmp_path)
    with pytest.raises(TypeError, match="should come from load_model, but is a Linear"):
        ops.save_model(model.head, tmp_path)
    ops.save_model(model, tmp_path)  # which is empty
    with pytest.raises(FileExistsError, match="not an empty folder"):
        ops.save_model(tuned(model), tmp_path)
    assert_saves_the_same_files(ops.load_model(tmp_path), OLD / "classifier", tmp_path / "again")


def test_tied_weights_that_have_come_apart_are_refused(device, tmp_path):
    model = ops.load_model(OLD / "tagger").to(device)
    model.words.weight = nn.Parameter(model.words.weight + 1)
    with pytest.raises(ValueError, match="are one weight in Paddle, but differ"):
        ops.save_model(model, tmp_path)
