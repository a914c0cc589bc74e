import math

import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments, every_dtype, leaf


@every_dtype
def test_gradient_is_zero_on_the_corners(dtype, route, device):
    x = leaf([-torch.inf, -2.5, 0.0, 1.25, 2.5, torch.inf], device, dtype)
    out = ops.hardsigmoid(x, slope=0.2)
    out.sum().backward()
    assert_values(out, [0, 0, 0.5, 0.75, 1, 1])
    assert_values(x.grad, [0, 0, 0.2, 0.2, 0, 0])


def test_default_slope_is_paddles_and_not_a_sixth(route, device):
    assert ops.hardsigmoid(leaf(1.0, device, torch.float64)).item() == 0.1666667 + 0.5


def test_negative_slope_and_offset(route, device):
    assert_values(ops.hardsigmoid(leaf([-4.0, -1.0, 1.0], device), -0.5, 0.25), [1, 0.75, 0])


INDICES = torch.tensor([0, 1])
test_bad_arguments = bad_arguments(
    (ops.hardsigmoid, (INDICES,), {}, TypeError, "x should be float32"),
    (ops.hardsigmoid, (ones(2), math.nan), {}, ValueError, "slope"),
)
