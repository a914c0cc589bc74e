import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments, evaluate, kernels_run, leaf


@pytest.mark.parametrize("gamma", [0, 0.5, 1, 2, 3.5])
def test_matches_the_textbook_formula(gamma, route, device):
    x = torch.linspace(-8, 8, 161, device=device)
    y = torch.rand_like(x).where(x < 0, torch.arange(161, device=device) % 2)

    def textbook(t):
        p, label = t["x"].double().sigmoid(), y.double()
        miss = 1 - (p * label + (1 - p) * (1 - label))
        balance = 0.3 * label + 0.7 * (1 - label)
        return (balance * miss**gamma * F.binary_cross_entropy(p, label, reduction="none")).float()

    def ours(t):
        return ops.sigmoid_focal_loss(t["x"], y, None, 0.3, gamma, "none")

    torch.testing.assert_close(*(evaluate(f, {"x": x}, ["x"]) for f in (ours, textbook)))


@pytest.mark.parametrize("gamma", [0, 1.5, 2])
@pytest.mark.parametrize("label", [0, 1])
def test_easy_examples_are_right_relatively(label, gamma, device):
    lead = torch.linspace(0, 28 / (gamma + 1), 500, device=device)
    x = (lead if label else -lead).requires_grad_()
    with kernels_run("sigmoid_focal_loss", "sigmoid_focal_loss_backward"):
        loss = ops.sigmoid_focal_loss(x, torch.full_like(x, label), None, 0.5, gamma, "none")
        loss.sum().backward()
    e = (-x.detach().abs().double()).exp()
    miss, bce = e / (1 + e), e.log1p()
    slope = 0.5 * miss**gamma * (miss + gamma * (1 - miss) * bce)
    assert loss.min() < 1e-11
    torch.testing.assert_close(
        [loss.double(), x.grad.double()],
        [0.5 * miss**gamma * bce, -slope if label else slope],
        rtol=4e-6,
        atol=0,
    )


@pytest.mark.parametrize("gamma", [0, 0.5, 1, 1.5, 2, 3])
def test_label_a_rounding_error_outside_its_range(gamma, route, device):
    x, label = leaf([20.0, -20.0], device), torch.tensor([1.0000001, -1e-7], device=device)
    loss = ops.sigmoid_focal_loss(x, label, gamma=gamma, reduction="none")
    loss.sum().backward()
    assert (torch.cat([loss, x.grad]).abs() < 1e-5).all()


@pytest.mark.parametrize("gamma", [0, 0.1, 2])
@pytest.mark.parametrize("size", [90.0, 1e4, 3e38])
def test_finite_at_extreme_logits(size, gamma, route, device):
    x = leaf([size, -size, size, -size], device)
    label = torch.tensor([1, 0, 0, 1], device=device)
    loss = ops.sigmoid_focal_loss(x, label, gamma=gamma, reduction="none")
    loss.sum().backward()
    assert_values(loss, [0, 0, 0.75 * size, 0.25 * size])
    assert_values(x.grad, [0, 0, 0.75, -0.25])


def test_infinite_logit_on_the_right_side_has_no_loss(route, device):
    x = leaf([torch.inf, -torch.inf], device)
    loss = ops.sigmoid_focal_loss(x, torch.tensor([1, 0], device=device))
    loss.backward()
    assert_values(loss, 0)
    assert_values(x.grad, [0, 0])


def test_ignored_label_is_zero_but_counts_in_the_mean(route, device):
    x = leaf([0.0, torch.nan], device)
    loss = ops.sigmoid_focal_loss(x, torch.tensor([1, -100], device=device), reduction="mean")
    loss.backward()
    assert_values(loss, 0.25 * 0.25 * math.log(2) / 2)
    assert x.grad[1] == 0


@pytest.mark.parametrize("normalizer", [4, [4], [[4.0]]], ids=str)
def test_normalizer_of_any_shape_and_dtype(normalizer, route, device):
    x = torch.zeros((), device=device)
    loss = ops.sigmoid_focal_loss(x, x, torch.tensor(normalizer, device=device), reduction="none")
    assert_values(loss, 0.75 * 0.25 * math.log(2) / 4)


def test_true_gradient_at_a_logit_of_zero(route, device):
    x = leaf([0.0, 0.0], device)
    ops.sigmoid_focal_loss(x, torch.tensor([0, 1], device=device)).backward()
    slope = (1 + 2 * math.log(2)) / 8
    assert_values(x.grad, [0.75 * slope, -0.25 * slope])


@pytest.mark.parametrize("gamma", [0.0, 2.0])
def test_alpha_of_minus_one_weighs_nothing(gamma, device, route):
    tensors = {"logit": torch.randn(70, device=device), "label": torch.rand(70, device=device)}

    def step(alpha, factor):
        loss = partial(ops.sigmoid_focal_loss, alpha=alpha, gamma=gamma, reduction="none")
        return evaluate(lambda t: factor * loss(**t), tensors, ["logit"])

    torch.testing.assert_close(step(-1, factor=1), step(0.5, factor=2))


test_bad_arguments = bad_arguments(
    (ops.sigmoid_focal_loss, (ones(3, 1), ones(3)), {}, ValueError, "label.*shape"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3), ones(3)), {}, ValueError, "one element"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3), 2.0), {}, TypeError, "normalizer.*Tensor"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3)), {"alpha": -0.5}, ValueError, "alpha.*or -1"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3)), {"gamma": -1}, ValueError, "gamma"),
)
