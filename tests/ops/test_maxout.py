import numpy as np
import pytest
import torch

import layouts
import torch_paddle_ops as ops
from harness import assert_values, check_against_reference, every_dtype, leaf
from table import Row


def test_pools_are_consecutive_and_the_first_maximum_takes_the_gradient(route, device):
    x = leaf([[1.0, 3.0, 3.0, 7.0, 7.0, 7.0]], device)
    out = ops.maxout(x, np.int64(3))
    out.backward(torch.tensor([[2.0, 5.0]], device=device))
    assert_values(out, [[3, 7]])
    assert_values(x.grad, [[0, 2, 0, 5, 0, 0]])


def test_nan_wins_and_very_low_pools_give_their_maximum(route, device):
    inf, nan = torch.inf, torch.nan
    x = leaf([inf, nan, nan, 1, nan, nan, -inf, -inf, -1e300, -1e200], device, torch.float64)
    out = ops.maxout(x, 2, axis=0)
    out.backward(torch.ones_like(out))
    assert_values(out, [nan, nan, nan, -inf, -1e200])
    assert_values(x.grad, [0, 1, 1, 0, 1, 0, 1, 0, 0, 1])


def test_infinite_gradient_reaches_only_the_winner(route, device):
    x = leaf([[1.0, 2.0] * 40], device)
    ops.maxout(x, 2).backward(torch.full((1, 40), torch.inf, device=device))
    assert_values(x.grad, [[0, torch.inf] * 40])


@every_dtype
@pytest.mark.parametrize("groups", [1, 2, 3, 4, 5, 8, 64, 256, 257, 600])
def test_ties_and_nans_on_every_path(groups, dtype, device):
    row = Row("maxout", ops.maxout, None, {"groups": groups}, grads=("x",))
    for batch, pools, inner in [(5, 17, 1), (3, 1, 1), (2, 3, 3), (2, 2, 16), (1, 2, 37)]:
        x = torch.randint(-groups, 2, (batch, pools * groups, inner)).to(device, dtype)
        x[torch.rand(x.shape) < 0.3 / groups] = torch.nan
        for layout in (torch.clone, layouts.channels_last):
            check_against_reference(row, {"x": layout(x)})


@pytest.mark.parametrize("shape", [(2, 9000), (1, 300, 2100)], ids=str)
def test_one_very_large_pool(shape, device):
    row = Row("maxout", ops.maxout, None, {"groups": shape[1]}, grads=("x",))
    check_against_reference(row, {"x": torch.randint(200, shape, device=device).float()})


@pytest.mark.parametrize("axis", [0, 1, 2, 3, 4, -1, -5])
def test_any_axis(axis, device):
    row = Row("maxout", ops.maxout, None, {"groups": 2, "axis": axis}, grads=("x",))
    check_against_reference(row, {"x": torch.randn(2, 4, 2, 6, 2, device=device)})
