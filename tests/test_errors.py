"""Bad input gets an error that names the operator and the cause, on every route."""

import contextlib
import math

import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from harness import every_row, inputs, over, reference_route
from table import TABLE

INDICES = torch.tensor([0, 1])

# The function, its arguments, the error, and a part of the message.
CASES = [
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
    (ops.label_smooth, (ones(2, 3), None, 2), {}, ValueError, r"epsilon.*\[0, 1\].*got 2"),
    (ops.label_smooth, (ones(2, 3), None, -0.1), {}, ValueError, "epsilon.*got -0.1"),
    (ops.label_smooth, (ones(2, 3), None, math.nan), {}, ValueError, "epsilon.*got nan"),
    (ops.label_smooth, (ones(2, 3), None, "0.1"), {}, TypeError, "epsilon should be a number"),
    (ops.label_smooth, (ones(2, 3), 0.1), {}, TypeError, "prior_dist should be a Tensor"),
    (ops.label_smooth, (ones(2, 3), ones(4)), {}, ValueError, r"prior_dist.*\(3,\).*\(4,\)"),
    (ops.label_smooth, (ones(2, 3), ones(2, 3)), {}, ValueError, "prior_dist"),
    (ops.label_smooth, (ones(2, 3), ones(1)), {}, ValueError, "prior_dist"),
    (ops.label_smooth, (INDICES, ones(4)), {"num_classes": 3}, ValueError, "prior_dist"),
    (ops.label_smooth, (INDICES,), {}, TypeError, r"num_classes=.*label.float\(\)"),
    (ops.label_smooth, (INDICES,), {"num_classes": 0}, ValueError, "num_classes"),
    (ops.label_smooth, (ones(2, 3),), {"dtype": torch.int64}, TypeError, "dtype"),
    (ops.label_smooth, (ones(()),), {}, ValueError, "last dimension"),
    (ops.modified_huber_loss, (ones(3, 1), ones(3)), {}, ValueError, r"\(3, 1\).*\(3,\)"),
    (ops.modified_huber_loss, (INDICES, INDICES), {}, TypeError, "input should be float32"),
    (ops.modified_huber_loss, (ones(2), ones(2).cfloat()), {}, TypeError, "label.*complex"),
    (ops.margin_rank_loss, (ones(3), ones(3, 1), ones(3, 1)), {}, ValueError, "label.*shape"),
    (ops.margin_rank_loss, (ones(3), ones(3), ones(3, 1)), {}, ValueError, "right.*shape"),
    (ops.margin_rank_loss, (ones(3), ones(3), ones(3), math.nan), {}, ValueError, "margin"),
    (ops.margin_ranking_loss, (ones(3), ones(2), ones(3)), {}, ValueError, "broadcast"),
    (ops.elementwise_sub, (ones(2, 3, 4), ones(4, 1)), {}, ValueError, "4 meets size 3"),
    (ops.elementwise_sub, (ones(2, 3), ones(2, 1), 1), {}, ValueError, "axis should be"),
    (ops.elementwise_sub, (ones(2, 3), ones(3), -2), {}, ValueError, "axis should be.*got -2"),
    (ops.elementwise_sub, (ones(2, 3), ones(3), 2), {}, ValueError, "axis should be.*got 2"),
    (ops.elementwise_sub, (ones(2, 3), ones(1), 2**70), {}, ValueError, "axis should be"),
    (ops.elementwise_sub, (ones(2, 3), ones(3), 1.0), {}, TypeError, "axis should be an int"),
    (ops.elementwise_sub, (ones(2), ones(2), -1, "gelu"), {}, ValueError, "act.*relu.*gelu"),
    (ops.elementwise_sub, (INDICES, ones(2).bool()), {}, TypeError, "bool"),
    (ops.elementwise_sub, (ones(2), None), {}, TypeError, "y should be a Tensor"),
    (ops.elementwise_add, (ones(2, 3), ones(2)), {}, ValueError, "2 meets size 3"),
    (ops.elementwise_mul, (ones(2, 3), ones(3), 0), {}, ValueError, "3 meets size 2"),
    (ops.elementwise_div, (INDICES, ones(2).bool()), {}, TypeError, "bool"),
    (ops.hardsigmoid, (INDICES,), {}, TypeError, "x should be float32"),
    (ops.hardsigmoid, (ones(2), math.nan), {}, ValueError, "slope"),
    (ops.log_loss, (ones(3, 1), ones(3)), {}, ValueError, "label.*shape"),
    (ops.log_loss, (ones(3), ones(3), -1e-4), {}, ValueError, "epsilon"),
    (ops.sigmoid_focal_loss, (ones(3, 1), ones(3)), {}, ValueError, "label.*shape"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3), ones(3)), {}, ValueError, "one element"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3), 2.0), {}, TypeError, "normalizer.*Tensor"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3)), {"alpha": -1}, ValueError, "alpha"),
    (ops.sigmoid_focal_loss, (ones(3), ones(3)), {"gamma": -1}, ValueError, "gamma"),
    (ops.temporal_shift, (ones(4, 4, 1), 2), {}, ValueError, "4 dimensions"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 3), {}, ValueError, r"multiple of seg_num \(3\)"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 0), {}, ValueError, "seg_num"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 2, 0.5), {}, ValueError, "shift_ratio"),
    (ops.temporal_shift, (ones(4, 4, 1, 1), 2), {"data_format": "NCL"}, ValueError, "NHWC"),
    (ops.cross_entropy, (ones(2, 3, 4), ones(2, 4)), {}, ValueError, r"\(2, 3\).*pass axis="),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"axis": 2}, ValueError, "axis"),
    (ops.cross_entropy, (ones(2, 3), INDICES, ones(2)), {}, ValueError, r"weight.*\(3,\)"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"soft_label": True}, TypeError, "soft_label"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"use_softmax": "no"}, TypeError, "use_softmax"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"prior_dist": ones(3)}, ValueError, "smoothing"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"label_smoothing": 2}, ValueError, "got 2"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"ignore_index": 2**63}, ValueError, "ignore_index"),
]


@pytest.mark.parametrize("context", [contextlib.nullcontext, reference_route])
@pytest.mark.parametrize(("function", "args", "kwargs", "error", "message"), CASES)
def test_bad_arguments(function, args, kwargs, error, message, context, device):
    args = [arg.to(device) if torch.is_tensor(arg) else arg for arg in args]
    with context(), pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
        function(*args, **kwargs)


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
