import numpy as np
import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support import layouts
from support.harness import assert_values, bad_arguments, check_against_reference, every_dtype, leaf
from support.table import Row


def maxout_row(**options):
    return Row("maxout", ops.maxout, None, options, features=frozenset(), grads=("x",))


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
    row = maxout_row(groups=groups)
    for batch, pools, inner in [(5, 17, 1), (3, 1, 1), (2, 3, 3), (2, 2, 16), (1, 2, 37)]:
        x = torch.randint(-groups, 2, (batch, pools * groups, inner)).to(device, dtype)
        x[torch.rand(x.shape) < 0.3 / groups] = torch.nan
        for layout in (torch.clone, layouts.channels_last):
            check_against_reference(row, {"x": layout(x)})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("groups", "inner"), [(2, 1), (5, 1), (31, 1), (3, 49), (7, 90)])
def test_short_rows_over_several_tiles(groups, inner, dtype, device):
    x = torch.randn(20_000 // (groups * inner) + 1, groups, inner).to(device, dtype)
    for layout in (torch.clone, layouts.odd_offset):
        check_against_reference(maxout_row(groups=groups), {"x": layout(x)})


@pytest.mark.parametrize("shape", [(2, 9000), (1, 300, 2100)], ids=str)
def test_one_very_large_pool(shape, device):
    row = maxout_row(groups=shape[1])
    check_against_reference(row, {"x": torch.randint(200, shape, device=device).float()})


@pytest.mark.parametrize("axis", [0, 1, 2, 3, 4, -1, -5])
def test_any_axis(axis, device):
    row = maxout_row(groups=2, axis=axis)
    check_against_reference(row, {"x": torch.randn(2, 4, 2, 6, 2, device=device)})


test_bad_arguments = bad_arguments(
    (ops.maxout, (ones(2, 4), 0), {}, ValueError, "groups should be a positive.*got 0"),
    (ops.maxout, (ones(2, 4), -2), {}, ValueError, "groups should be a positive.*got -2"),
    (ops.maxout, (ones(2, 0), 2**70), {}, ValueError, "groups should be a positive 64-bit"),
    (ops.maxout, (ones(2, 1), 5), {}, ValueError, "divide the 1 channels.*got 5"),
    (ops.maxout, (ones(2, 4), 2.0), {}, TypeError, "groups should be an int"),
    (ops.maxout, (ones(2, 4), True), {}, TypeError, "groups should be an int"),
    (ops.maxout, (ones(2, 4), 2, 2), {}, ValueError, "axis.*got 2"),
    (ops.maxout, (ones(2, 4), 2, -3), {}, ValueError, "axis.*got -3"),
    (ops.maxout, (ones(()), 1, 0), {}, ValueError, "axis"),
    (ops.maxout, (ones(2, 4).long(), 2), {}, TypeError, r"int64; pass x.float\(\)"),
)
