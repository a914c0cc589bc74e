import math

import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments, every_dtype, leaf


@every_dtype
def test_gradient_is_zero_exactly_on_the_hinge(dtype, route, device):
    left, right = leaf([1.0, 1.5, 2.0, 2.0], device, dtype), leaf([1.0] * 4, device, dtype)
    loss = ops.margin_rank_loss(torch.tensor([1, 1, 1, -1], device=device), left, right, 0.5)
    loss.sum().backward()
    assert_values(loss, [0.5, 0, 0, 1.5])
    assert_values(left.grad, [-1, 0, 0, 1])
    assert_values(right.grad, [1, 0, 0, -1])


def test_label_is_an_unchecked_factor(route, device):
    label, left = leaf([0.0, 3.0], device), leaf([1.0, -1.0], device)
    loss = ops.margin_rank_loss(label, left, torch.zeros_like(left))
    loss.sum().backward()
    assert_values(loss, [0.1, 3.1])
    assert_values(label.grad, [-1, 1])


def test_margin_is_not_rounded_to_half(route, device):
    left = torch.tensor([1.0], dtype=torch.bfloat16, device=device)
    loss = ops.margin_rank_loss(left, left, left * 0, margin=1.001)
    assert_values(loss, [0.001])


def test_current_spelling_broadcasts_and_averages(route, device):
    x, other = leaf([[1.0], [3.0]], device), leaf([2.0, 4.0], device)
    label = torch.tensor(1)
    assert_values(ops.margin_ranking_loss(x, other, label, reduction="none"), [[1, 3], [0, 1]])
    assert_values(ops.margin_ranking_loss(x, other, label), 1.25)


test_bad_arguments = bad_arguments(
    (ops.margin_rank_loss, (ones(3), ones(3, 1), ones(3, 1)), {}, ValueError, "label.*shape"),
    (ops.margin_rank_loss, (ones(3), ones(3), ones(3, 1)), {}, ValueError, "right.*shape"),
    (ops.margin_rank_loss, (ones(3), ones(3), ones(3), math.nan), {}, ValueError, "margin"),
    (ops.margin_ranking_loss, (ones(3), ones(2), ones(3)), {}, ValueError, "broadcast"),
)
