"""A training step of a ResNet, a transformer and a CRNN equals one in Paddle's dynamic mode."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torch_paddle_ops as ops
from features.test_distributed import torchrun
from models.cases.case import JSON, PDMODEL
from models.compare import arrays_of, assert_close, find_weight
from models.graphs import OLD
from models.test_operators import run_in_paddle
from support.suites import ROOT


@pytest.fixture(scope="module", params=[JSON, pytest.param(PDMODEL, marks=pytest.mark.slow)])
def networks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    run_in_paddle(request.param, "train_networks.py", folder)
    return folder


@pytest.mark.host
def test_step_on_two_ranks(tmp_path):
    torchrun(ROOT / "tests/models/train_on_ranks.py", OLD / "classifier", tmp_path)
    before, after = (ops.load_model(each).head.weight for each in (OLD / "classifier", tmp_path))
    assert not torch.allclose(before, after)


def loss_of(scores, labels):
    if labels.ndim == 1:
        return F.cross_entropy(scores, labels)
    lengths = [(each.shape[1],) * len(labels) for each in (scores, labels)]
    return F.ctc_loss(scores.transpose(0, 1).log_softmax(-1), labels, *lengths)


def running_mean_that_is(model, value):
    means = [each for name, each in model.named_buffers() if name.endswith("running_mean")]
    (found,) = [each for each in means if np.array_equal(each.numpy(force=True), value)]
    return found


@pytest.mark.parametrize(("name", "norms"), [("resnet", 12), ("transformer", 0), ("crnn", 4)])
def test_step_equals_paddles(networks, name, norms, device):
    model = ops.load_model(networks / name).to(device)
    saved = np.load(networks / name / "expected.npz")
    before = arrays_of(saved, "weight")
    means = {key: running_mean_that_is(model, before[key]) for key in arrays_of(saved, "mean")}
    assert len(means) == norms

    scores = model.train()(torch.tensor(saved["x"], device=device))
    loss = loss_of(scores, torch.tensor(saved["labels"], device=device))
    loss.backward()
    assert_close(scores, saved["scores"], 1e-4, "the scores")
    assert_close(loss, saved["loss"], 1e-5, "the loss")
    for key, mean in means.items():
        assert_close(mean, saved[f"mean {key}"], 1e-5, key)
    unchecked = set(model.parameters())
    for key, gradient in arrays_of(saved, "gradient").items():
        parameter, expected = find_weight(model, before[key], gradient)
        assert_close(parameter.grad, expected, 1e-4, f"the gradient of {key}")
        unchecked.remove(parameter)
    assert not unchecked
