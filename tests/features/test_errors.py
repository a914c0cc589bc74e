"""Bad input that every operator refuses. Each one's own is in tests/ops."""

import pytest
import torch

from support.harness import every_row, inputs, over
from support.table import TABLE


@every_row
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.tolist, "should be a Tensor, but got list"),
        (torch.Tensor.to_sparse, "should be dense, but got a sparse"),
    ],
)
def test_lists_and_sparse_tensors(row, spoil, message):
    tensors = inputs(row)
    for name, tensor in tensors.items():
        with pytest.raises(TypeError, match=f"^{row.function.__name__}: {name} {message}"):
            row({**tensors, name: spoil(tensor)})


@over([row for row in TABLE if row.options.get("reduction") == "mean"])
def test_unknown_reduction(row):
    with pytest.raises(ValueError, match=r"reduction should be one of.*got 'avg'"):
        row.function(**inputs(row), **{**row.options, "reduction": "avg"})
