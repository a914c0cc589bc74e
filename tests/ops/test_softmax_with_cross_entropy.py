import math

import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments, leaf


def test_loss_keeps_the_axis_and_softmax_has_its_gradient(route, device):
    x = leaf([[0.0, math.log(3)]] * 2, device)
    label = torch.tensor([1, -100], device=device)
    loss, softmax = ops.softmax_with_cross_entropy(logits=x, label=label, return_softmax=True)
    (loss.sum() + softmax[1, 0]).backward()
    assert_values(loss, [[math.log(4 / 3)], [0]])
    assert_values(softmax, [[0.25, 0.75]] * 2)
    assert_values(x.grad, [[0.25, -0.25], [3 / 16, -3 / 16]])


def test_always_stable(route, device):
    x, label = leaf([[1e4], [1e4]], device), torch.tensor([0], device=device)
    loss = ops.softmax_with_cross_entropy(x, label, numeric_stable_mode=False, axis=0)
    assert_values(loss, [[math.log(2)]])


LOSS, INDICES = ops.softmax_with_cross_entropy, torch.tensor([0, 1])
test_bad_arguments = bad_arguments(
    (LOSS, (INDICES, INDICES), {}, TypeError, "logits should be float32"),
    (LOSS, (ones(3, 4), INDICES), {}, ValueError, r"label should have shape \(3,\)"),
    (LOSS, (ones(2, 3), INDICES, True), {}, TypeError, "soft_label=True needs"),
    (LOSS, (ones(2, 3), INDICES), {"return_softmax": -1}, TypeError, "return_softmax"),
    (LOSS, (ones(2, 3), INDICES), {"axis": 2}, ValueError, "axis.*logits"),
)
