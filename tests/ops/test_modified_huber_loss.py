import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import (
    assert_values,
    bad_arguments,
    every_dtype,
    leaf,
    rejects_label,
    transform_route,
)


@every_dtype
@pytest.mark.parametrize(("label", "sign"), [(1, 1), (0, -1), (-1, -1)])
def test_three_pieces_and_their_joins(label, sign, dtype, route, device):
    x = leaf([sign * z for z in (-2.0, -1.0, 0.0, 1.0, 2.0)], device, dtype)
    loss = ops.modified_huber_loss(x, torch.full((5,), label, device=device))
    loss.sum().backward()
    assert_values(loss, [8, 4, 1, 0, 0])
    assert_values(sign * x.grad, [-4, -4, -2, 0, 0])


def test_infinite_scores(route, device):
    x = leaf([-torch.inf, torch.inf], device)
    loss = ops.modified_huber_loss(x, torch.ones_like(x))
    loss.sum().backward()
    assert_values(loss, [torch.inf, 0])
    assert_values(x.grad, [-4, 0])


@pytest.mark.parametrize("bad", [2, 0.5, -3, torch.nan, 2**32 + 1, 1 + 2**-23])
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("position", [0, 69, 70000])
def test_any_other_label_is_an_error(bad, reduction, position, route, device):
    label = torch.ones(70001, dtype=torch.tensor(bad).dtype, device=device)
    label[position] = bad
    x = torch.zeros(70001, device=device)
    with transform_route():
        assert ops.modified_huber_loss(x, label, reduction=reduction).isnan().sum() == 1
    with rejects_label(device, ValueError, f"label should hold .* got {bad}$"):
        ops.modified_huber_loss(x, label, reduction=reduction)


def test_label_gets_no_gradient(route, device):
    x, label = leaf([0.5], device), leaf([1.0], device)
    ops.modified_huber_loss(x, label).backward()
    assert label.grad is None
    assert_values(x.grad, [-1])


def test_half_mean_is_summed_in_float32(route, device):
    x = torch.full((70000,), -2.0, dtype=torch.float16, device=device)
    assert ops.modified_huber_loss(x, torch.ones_like(x), reduction="mean").item() == 8


def test_float8_labels(route, device):
    label = torch.tensor([1.0, 0.0], device=device).to(torch.float8_e4m3fn)
    assert_values(ops.modified_huber_loss(torch.ones(2, device=device), label), [0, 4])


INDICES = torch.tensor([0, 1])
test_bad_arguments = bad_arguments(
    (ops.modified_huber_loss, (ones(3, 1), ones(3)), {}, ValueError, r"\(3, 1\).*\(3,\)"),
    (ops.modified_huber_loss, (INDICES, INDICES), {}, TypeError, "input should be float32"),
    (ops.modified_huber_loss, (ones(2), ones(2).cfloat()), {}, TypeError, "label.*complex"),
)
