"""First and second derivatives against finite differences."""

import torch
from torch.autograd import gradcheck, gradgradcheck

from support.harness import differentiable_rows, kernels_run, over, positional, reference_route
from support.table import TABLE


@differentiable_rows
def test_gradcheck(row, device):
    for names in filter(None, {row.grads, row.grads + row.rare_grads}):
        with kernels_run(row.kernel_name):
            assert gradcheck(*positional(row, names, device))


@differentiable_rows
def test_gradgradcheck(row, device):
    assert gradgradcheck(*positional(row, row.grads + row.rare_grads, device))


def same_shaped(row):
    tensors = row.make((2, 3, 2))
    return len({tensors[name].shape for name in row.grads + row.rare_grads}) == 1


@over([row for row in TABLE if len(row.grads + row.rare_grads) > 1 and same_shaped(row)])
def test_one_tensor_passed_twice(row, device):
    names = row.grads + row.rare_grads
    function, values = positional(row, names, device)

    def derivatives():
        x = values[-1]
        output = function(*[x] * len(names))
        (first,) = torch.autograd.grad((output * x).sum(), x, create_graph=True)
        return first, *torch.autograd.grad((first * x).sum(), x)

    with kernels_run(row.kernel_name):
        actual = derivatives()
    with reference_route():
        torch.testing.assert_close(actual, derivatives())
