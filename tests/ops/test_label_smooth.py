import math

import pytest
import torch
from torch import ones
from torch.nn.functional import one_hot

import torch_paddle_ops as ops
from support.harness import (
    assert_values,
    bad_arguments,
    every_dtype,
    kernels_run,
    leaf,
    rejects_label,
    transform_route,
)


def test_classes_are_the_last_dimension(route, device):
    label = leaf([[[0.0, 1.0]] * 3], device)
    smoothed = ops.label_smooth(label, epsilon=0.2)
    smoothed.sum().backward()
    assert_values(smoothed, [[[0.1, 0.9]] * 3])
    assert_values(label.grad, [[[0.8, 0.8]] * 3])


@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_prior_is_used_as_given_and_gets_its_gradient(shape, route, device):
    prior = torch.tensor([2.0, 4.0], device=device).view(shape).requires_grad_()
    smoothed = ops.label_smooth(torch.eye(2, device=device), prior, 0.5)
    smoothed.sum().backward()
    assert_values(smoothed, [[1.5, 2], [1, 2.5]])
    assert_values(prior.grad.flatten(), [1, 1])


def test_epsilon_keeps_double_precision(route, device):
    label = torch.tensor([1.0, 0.0], dtype=torch.float64, device=device)
    assert ops.label_smooth(label, epsilon=0.1).tolist() == [0.9 + 0.05, 0.05]


@pytest.mark.parametrize(("epsilon", "expected"), [(0, [1, 0]), (1, [0.5, 0.5])])
def test_ends_of_the_epsilon_range(epsilon, expected, route, device):
    assert_values(ops.label_smooth(leaf([1.0, 0.0], device), epsilon=epsilon), expected)


@every_dtype
@pytest.mark.parametrize("classes", [1, 2, 7, 16, 1000, 2049, 5000])
@pytest.mark.parametrize("has_prior", [False, True])
def test_indices_give_the_bits_of_one_hot_rows(classes, has_prior, dtype, device):
    label = torch.randint(classes, (3, 5), device=device)
    prior = torch.rand(classes, device=device) if has_prior else None
    with kernels_run("label_smooth_indices"):
        direct = ops.label_smooth(label, prior, num_classes=classes, dtype=dtype)
    assert torch.equal(direct, ops.label_smooth(one_hot(label, classes).to(dtype), prior))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32], ids=str)
def test_integer_indices_give_the_default_dtype(dtype, route, device):
    smoothed = ops.label_smooth(torch.tensor(1, dtype=dtype, device=device), num_classes=2)
    assert smoothed.dtype == torch.get_default_dtype()
    assert_values(smoothed, [0.05, 0.95])


def test_dtype_converts_rows_and_their_gradient(route, device):
    label = leaf([1.0, 0.0], device, torch.bfloat16)
    smoothed = ops.label_smooth(label, dtype=torch.float64)
    smoothed.sum().backward()
    assert smoothed.tolist() == [0.9 + 0.05, 0.05]
    assert_values(label.grad, [0.9, 0.9])


@pytest.mark.parametrize("bad", [3, -1, 1.5, torch.nan, 2**40 + 1, 2 + 2**-22])
def test_index_out_of_range_is_named(bad, route, device):
    label = torch.tensor([0, bad, 2], device=device)
    with transform_route():
        rows = ops.label_smooth(label, num_classes=3)
        assert rows.isnan().all(1).tolist() == [False, True, False]
    with rejects_label(device, IndexError, f"from 0 to 2, but got {bad}"):
        ops.label_smooth(label, num_classes=3)


INDICES = torch.tensor([0, 1])
test_bad_arguments = bad_arguments(
    (ops.label_smooth, (ones(2, 3), 0.1), {}, TypeError, "pass epsilon=0.1"),
    (ops.label_smooth, (ones(2, 3), None, 2), {}, ValueError, r"epsilon.*\[0, 1\].*got 2"),
    (ops.label_smooth, (ones(2, 3), None, -0.1), {}, ValueError, "epsilon.*got -0.1"),
    (ops.label_smooth, (ones(2, 3), None, math.nan), {}, ValueError, "epsilon.*got nan"),
    (ops.label_smooth, (ones(2, 3), None, "0.1"), {}, TypeError, "epsilon should be a number"),
    (ops.label_smooth, (ones(2, 3), 0.1), {}, TypeError, "prior_dist should be a Tensor"),
    (ops.label_smooth, (ones(2, 3), ones(4)), {}, ValueError, r"prior_dist.*\(3,\).*\(4,\)"),
    (ops.label_smooth, (ones(2, 3), ones(2, 3)), {}, ValueError, "prior_dist"),
    (ops.label_smooth, (ones(2, 3), ones(1)), {}, ValueError, "prior_dist"),
    (ops.label_smooth, (INDICES, ones(4)), {"num_classes": 3}, ValueError, "prior_dist"),
    (ops.label_smooth, (INDICES,), {}, TypeError, r"label.float\(\).*num_classes="),
    (ops.label_smooth, (INDICES,), {"num_classes": 0}, ValueError, "num_classes"),
    (ops.label_smooth, (ones(2, 3),), {"dtype": torch.int64}, TypeError, "dtype"),
    (ops.label_smooth, (ones(()),), {}, ValueError, "last dimension"),
)
