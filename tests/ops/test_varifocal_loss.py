import pytest
import torch
import torch.nn.functional as F
from torch import ones

import torch_paddle_ops as ops
from support.harness import (
    assert_values,
    bad_arguments,
    kernels_run,
    leaf,
    rejects_label,
    transform_route,
)


@pytest.mark.parametrize("gamma", [0, 1, 1.5, 2])
def test_bounds_at_the_ends_are_torchs(gamma, route, device):
    p = leaf([0, 0, 1, 1, 1e-13, 1e-7, 1e-42, 0.5], device)
    target = torch.tensor([0, 0.5, 0, 0.5, 0.5, 0, 1, 0.25], device=device)
    loss = ops.varifocal_loss(p, target, gamma=gamma, use_sigmoid=False, reduction="none")
    weight = torch.where(target > 0, target, 0.75 * p**gamma)
    expected = weight * F.binary_cross_entropy(p, target, reduction="none")
    results = [(x, *torch.autograd.grad(x.sum(), p)) for x in (loss, expected)]
    torch.testing.assert_close(*results, rtol=1e-5, atol=0)


def test_slope_of_a_root_at_and_next_to_zero(route, device):
    p = leaf([0, 1e-40], device)
    ops.varifocal_loss(p, torch.ones_like(p), 0 * p.detach(), 1, 0.5, use_sigmoid=False).backward()
    assert p.grad.tolist() == pytest.approx([0, 0.5e20 * 92.1034], rel=1e-4, abs=1e-6)


def test_root_of_zero_is_zero(route, device):
    zero = torch.zeros(1, device=device)
    assert ops.varifocal_loss(zero, zero + 1, zero, gamma=0.1, use_sigmoid=False) == 0


def test_gradient_flows_through_the_weight(route, device):
    x = leaf([0.0], device)
    ops.varifocal_loss(x, torch.zeros_like(x), alpha=1, use_sigmoid=True).backward()
    assert_values(x.grad, [0.25 * 0.5 + 0.25 * 0.693147])


def test_infinite_logits(route, device):
    x = leaf([torch.inf, -torch.inf, torch.inf, -torch.inf], device)
    target = torch.tensor([1.0, 0, 0, 1], device=device)
    loss = ops.varifocal_loss(x, target, use_sigmoid=True, reduction="none")
    assert_values(loss, [0, 0, torch.inf, torch.inf])
    assert_values(torch.autograd.grad(loss.sum(), x)[0], [0, 0, 0.75, -1])


def test_label_defaults_to_positive_targets(device):
    p, target = torch.rand(100, device=device), torch.randn(100, device=device).clamp(0, 1)
    with kernels_run("varifocal_loss"):
        losses = [ops.varifocal_loss(p, target, y, use_sigmoid=False) for y in (None, target > 0)]
    assert losses[0] == losses[1]


@pytest.mark.parametrize("value", [-0.25, 1.5, torch.inf])
def test_logit_given_as_a_probability(value, route, device):
    p = torch.full((70,), 0.5, device=device)
    p[-1] = value
    with transform_route():
        assert ops.varifocal_loss(p, p, use_sigmoid=False).isnan()
    with rejects_label(device, ValueError, f"probabilities from 0 to 1, but got {value}"):
        ops.varifocal_loss(p, torch.zeros_like(p), use_sigmoid=False)


LOGITS = {"use_sigmoid": True}
test_bad_arguments = bad_arguments(
    (ops.varifocal_loss, (ones(3, 1), ones(3)), LOGITS, ValueError, "target.*shape"),
    (ops.varifocal_loss, (ones(3), ones(3), ones(1)), LOGITS, ValueError, "label.*shape"),
    (ops.varifocal_loss, (ones(3), ones(3), None, 0.75, -1), LOGITS, ValueError, "gamma"),
    (ops.varifocal_loss, (ones(3), ones(3)), {"use_sigmoid": None}, TypeError, "use_sigmoid"),
)
