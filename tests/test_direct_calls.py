"""A registered operator, called with wrong arguments, raises or is harmless.

The runs under AddressSanitizer are what show that harmless calls stay in bounds.
"""

import pytest
import torch

from harness import KernelLog, evaluate, every_row, inputs


def wrong_values(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [-1, 0, value + 1, 300, 2**62, -(2**63)]
    if isinstance(value, float):
        return [float("nan"), -1e30]
    if isinstance(value, list):
        return [[], [*value, 2], [-1] * len(value), [1] * len(value), [2**40] * len(value)]
    if isinstance(value, torch.dtype):
        return [torch.int64, torch.complex64, torch.float16]
    if value is None:
        return [torch.ones(0), torch.ones(1), torch.ones(2, 2)]
    flat = value.flatten()
    return [
        flat[:0],
        flat[:-1].clone(),
        flat.new_ones(()),
        value[None],
        value[..., :1].clone() if value.dim() else flat,
        value.transpose(0, -1),
        torch.full_like(value, 255),
        torch.full_like(value, -(2**40), dtype=torch.int64),
        *(
            value.to(dtype)
            for dtype in (torch.uint8, torch.float16, torch.float64, torch.complex64)
        ),
    ]


@every_row
@pytest.mark.host
def test_wrong_arguments(row):
    with KernelLog() as log:
        evaluate(row, inputs(row, (4, 3, 20)), row.grads)
    assert log.calls
    for op, args in log.calls:
        args = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
        expected, rejected = op(*args), 0
        for place, value in enumerate(args):
            for wrong in wrong_values(value):
                try:
                    op(*args[:place], wrong, *args[place + 1 :])
                except (TypeError, ValueError, IndexError, RuntimeError):
                    rejected += 1
        assert rejected
        torch.testing.assert_close(op(*args), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("groups", "inner", "index"),
    [(2, 1, 255), (4, 1, 4), (3, 1, 200), (3, 40, 3), (300, 1, 300), (300, 2, -1), (300, 1, 2**40)],
)
def test_saved_index_outside_its_pool_writes_only_its_own_gradient(groups, inner, index, device):
    grad = torch.ones(2, 50, inner, device=device)
    saved = torch.full_like(grad, index, dtype=torch.uint8 if groups <= 256 else torch.int64)
    result = torch.ops.torch_paddle_ops.maxout_backward(grad, saved, groups, 1)
    assert set(result.view(2, 50, groups, inner).sum(2).unique().tolist()) <= {0, 1}
