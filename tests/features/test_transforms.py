"""torch.func and forward mode, against plain autograd through the kernels."""

import pytest
import torch
from torch.autograd import forward_ad, functional, gradcheck, gradgradcheck

from support.harness import evaluate, inputs, over, positional, upstream_for, with_one_output
from support.table import supporting

ROWS = [with_one_output(row) for row in supporting("func")]
differentiable_rows = over([row for row in ROWS if row.grads or row.rare_grads])


def names_of(row):
    return row.grads + row.rare_grads


@differentiable_rows
def test_grad(row, device):
    function, values = positional(row, names_of(row), device)
    every = tuple(range(len(values)))
    actual = torch.func.grad(lambda *xs: function(*xs).square().sum(), every)(*values)
    torch.testing.assert_close(
        actual, torch.autograd.grad(function(*values).square().sum(), values)
    )


@over(ROWS)
def test_plain_inputs_under_a_transform(row, device):
    tensors = inputs(row, device=device)
    actual = torch.func.grad(lambda w: (w * row(tensors)).sum())(torch.ones((), device=device))
    torch.testing.assert_close(actual, row(tensors).sum())


@over(ROWS)
def test_vmap_and_per_sample_gradients(row, device):
    samples = [inputs(row, device=device) for _ in range(3)]
    stacked = {name: torch.stack([s[name] for s in samples]) for name in samples[0]}
    expected = zip(*(evaluate(row, s, row.grads, torch.ones_like) for s in samples), strict=True)
    outputs, *grads = map(torch.stack, expected)
    torch.testing.assert_close(torch.vmap(lambda t: row(t))(stacked), outputs)
    for name, grad in zip(row.grads, grads, strict=True):
        gradient = torch.func.grad(lambda x, rest, name=name: row({**rest, name: x}).sum())
        torch.testing.assert_close(torch.vmap(gradient)(stacked[name], stacked), grad)


@differentiable_rows
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_jacobians(row, transform, device):
    function, values = positional(row, names_of(row), device)
    actual = transform(function, tuple(range(len(values))))(*values)
    torch.testing.assert_close(actual, functional.jacobian(function, tuple(values)))


@differentiable_rows
def test_hessian(row, device):
    function, values = positional(row, names_of(row)[:1], device)

    def scalar(x):
        return function(x).square().sum()

    torch.testing.assert_close(
        torch.func.hessian(scalar)(*values), functional.hessian(scalar, *values)
    )


@differentiable_rows
def test_forward_mode(row, device):
    function, values = positional(row, names_of(row), device)
    tangents = [torch.randn_like(value) for value in values]
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(v.detach(), t) for v, t in zip(values, tangents, strict=True)]
        output, tangent = forward_ad.unpack_dual(function(*duals))
    grads = torch.autograd.grad(function(*values), values, upstream_for(output))
    expected = sum((grad * t).sum() for grad, t in zip(grads, tangents, strict=True))
    torch.testing.assert_close((tangent * upstream_for(output)).sum(), expected)


@differentiable_rows
def test_vmap_over_the_backward_of_a_kernel(row, device):
    function, values = positional(row, row.grads or row.rare_grads, device)
    output = function(*values)
    upstream = torch.randn(3, *output.shape, dtype=output.dtype, device=device)

    def backward(grad):
        return torch.autograd.grad(output, values, grad, retain_graph=True)

    expected = tuple(map(torch.stack, zip(*map(backward, upstream), strict=True)))
    torch.testing.assert_close(torch.vmap(backward)(upstream), expected)


@differentiable_rows
def test_gradcheck_batched_and_forward(row, device):
    function, values = positional(row, row.grads or row.rare_grads, device)
    shared = {"check_batched_grad": True, "fast_mode": True}
    assert gradcheck(
        function, values, check_forward_ad=True, check_batched_forward_grad=True, **shared
    )
    assert gradgradcheck(function, values, check_fwd_over_rev=True, **shared)
