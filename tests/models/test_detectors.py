"""Whole detectors, from recordings/detectors.py: their rows, and training them without the NMS."""

import shutil

import numpy as np
import pytest
import torch

import torch_paddle_ops as ops
from models.compare import arrays_of, assert_close, compare_gradients, tensors_of
from models.graphs import OLD, JsonGraph, each_version
from torch_paddle_ops.models.read.program_messages import Program

each_detector = pytest.mark.parametrize("name", ["one_stage", "two_stage"])


def recorded_run(folder, run, device="cpu"):
    saved = np.load(folder / f"{run}.npz")
    return tensors_of(saved, "input", device), saved


def cut_before_nms(folder):
    return ops.load_model(folder, outputs=["before_nms"])


@each_version
@each_detector
def test_rows_are_paddles_in_paddles_order(version, name, device):
    model = ops.load_model(version / name).to(device)
    for run in ("batch", "nothing", "single"):
        inputs, saved = recorded_run(version / name, run, device)
        rows, counts = model(**inputs)
        assert_close(rows, saved["output 0"], 1e-5, f"the rows of {run}")
        assert_close(counts, saved["output 1"], 0, f"the counts of {run}")
        assert torch.equal(counts > 0, inputs["gain"].flatten() != 0)


@each_version
def test_two_stage_gradients_are_paddles(version, device):
    model = cut_before_nms(version / "two_stage").to(device)
    inputs, saved = recorded_run(version / "two_stage", "batch", device)
    _, scores = model(**inputs)
    assert len(arrays_of(saved, "gradient")) == 4
    compare_gradients(model, inputs, [scores], saved, tolerance=1e-5)


@each_version
def test_gradients_through_a_yolo_head(version, device):
    model = cut_before_nms(version / "one_stage").to(device).double()
    inputs, _ = recorded_run(version / "one_stage", "single", device)
    image = inputs.pop("image").double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: model(image=x, **inputs), [image], fast_mode=True)


@each_version
@each_detector
def test_trains_when_cut_before_nms(version, name, device):
    model = cut_before_nms(version / name).to(device).train()
    inputs, _ = recorded_run(version / name, "batch", device)
    # The proposals have no gradient, as in Paddle, so only their head's own outputs can train it.
    idle = 2 if name == "two_stage" else 0
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.02), []
    for _ in range(5):
        boxes, scores = model(**inputs)
        loss = scores.square().mean() + (boxes / 16 - 0.5).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert sum(each.grad is None or not each.grad.any() for each in model.parameters()) == idle


@each_version
@each_detector
def test_autocast_keeps_the_rows_in_float32(version, name, device):
    inputs, _ = recorded_run(version / name, "batch", device)
    with torch.autocast(device.type, torch.bfloat16):
        rows, counts = ops.load_model(version / name).to(device)(**inputs)
    assert rows.dtype == torch.float32 and len(rows) == counts.sum() > 0


@pytest.mark.host
def test_paddle_1_takes_images_of_any_size(tmp_path):
    inputs, _ = recorded_run(OLD / "one_stage", "single")
    inputs["image"] = inputs["image"].repeat(1, 1, 2, 3)
    with pytest.raises(ValueError, match="image"):
        ops.load_model(OLD / "one_stage")(**inputs)
    graph = shutil.copytree(OLD / "one_stage", tmp_path / "old") / "inference.pdmodel"
    program = Program.FromString(graph.read_bytes())
    program.version.number = 1_008_004
    graph.write_bytes(program.SerializeToString())
    boxes, _ = cut_before_nms(graph.parent)(**inputs)
    assert boxes.shape == (1, 8 * 12, 4)


def test_masks_are_pasted_in_half_precision(device, tmp_path):
    """Mask R-CNN samples its masks on a grid that it computes from the float32 rows of NMS."""
    graph = JsonGraph()
    boxes, scores = graph.input("boxes", shape=(1, 1, 4)), graph.input("scores", shape=(1, 1, 1))
    limits = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    rows = graph.add("multiclass_nms3", boxes, scores, 0, shape=(-1, 6), **limits)
    shape = graph.add("full_int_array", value=[1, 1, 3, 2], shape=(4,))
    grid = graph.add("reshape", rows, shape, shape=(1, 1, 3, 2))
    masks = graph.input("masks", shape=(1, 1, 2, 2))
    pasted = graph.add("grid_sample", masks, grid, shape=(1, 1, 1, 3))
    model = ops.load_model(graph.save(tmp_path, pasted)).to(device, torch.bfloat16)
    boxes, masks = torch.tensor([[[-1.0, -1, 1, 1]]]), torch.arange(4.0).view(1, 1, 2, 2)
    inputs = [x.to(device) for x in (boxes, torch.ones(1, 1, 1), masks)]
    assert model(*inputs).flatten().tolist() == [2.5, 0, 3]
