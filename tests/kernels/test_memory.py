"""What the operators allocate, and what they keep for backward."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import torch_paddle_ops as ops
from support.harness import inputs, leaves, over
from support.table import TABLE
from torch_paddle_ops.ops import deform_conv2d


def largest_allocation(function):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        function()
    return max(event.cpu_memory_usage for event in profiler.events())


def saved_bytes(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda t: t):
        function()
    return sum(saved)


REDUCED = [row for row in TABLE if row.options.get("reduction") in ("mean", "sum")]


@over([row for row in REDUCED if row.has_kernel and row.function is not ops.crf_loss])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_reduced_loss_allocates_nothing_large(row, dtype):
    tensors = leaves(inputs(row, (128, 2000), dtype), row.grads)
    size = next(iter(tensors.values())).nbytes
    assert 0 < largest_allocation(lambda: row(tensors)) < size / 20


@pytest.mark.parametrize("groups", [2, 4, 256])
def test_maxout_keeps_one_byte_an_output(groups):
    x = torch.randn(6, 3 * groups, 5, requires_grad=True)
    assert saved_bytes(lambda: ops.maxout(x, groups)) == 6 * 3 * 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[..., :1000], lambda x: x[:, :-1]])
def test_cross_entropy_reads_logits_in_place(view, dtype):
    logits = view(torch.randn(8, 64, 1024, dtype=dtype)).requires_grad_()
    label = torch.randint(1000, logits.shape[:-1])

    def forward():
        return ops.cross_entropy(logits, label, label_smoothing=0.1)

    assert 0 < largest_allocation(forward) < logits.nbytes / 100
    assert saved_bytes(forward) - logits.nbytes - label.nbytes == 4 * (2 * label.numel() + 1)


def test_linear_operators_keep_nothing():
    x = torch.rand(6, 5, requires_grad=True)
    assert saved_bytes(lambda: ops.elementwise_sub(ops.label_smooth(x), x[0])) == 0


def test_sequences_take_no_memory_for_each_pair_of_tags_at_each_step():
    x, moves = (
        torch.randn(64, 32, 128, requires_grad=True),
        torch.randn(128, 128, requires_grad=True),
    )
    lengths, label = torch.full((64,), 32), torch.randint(128, (64, 32))
    assert (
        0
        < largest_allocation(lambda: ops.crf_loss(x, moves, lengths, label).backward())
        < 5 * x.nbytes
    )
    assert 0 < largest_allocation(lambda: ops.viterbi_decode(x, moves, lengths)) < x.nbytes


def test_deform_conv2d_keeps_no_columns_and_holds_few_at_once(monkeypatch):
    x, offset = torch.randn(32, 16, 8, 8, requires_grad=True), torch.randn(32, 18, 8, 8)
    weight = torch.randn(16, 16, 3, 3, requires_grad=True)
    monkeypatch.setattr(deform_conv2d, "COLUMNS_AT_ONCE", x.numel() // 2)

    def forward():
        return ops.deform_conv2d(x, offset, weight, padding=1)

    assert saved_bytes(forward) == x.nbytes + offset.nbytes + weight.nbytes
    assert 0 < largest_allocation(lambda: forward().sum().backward()) < 3 * x.nbytes


def test_proposals_take_no_memory_for_each_pair_of_boxes():
    corners = torch.rand(4000, 2) * 1000
    anchors = torch.cat([corners, corners + 20], 1)
    head = (torch.rand(1, 1, 40, 100), torch.zeros(1, 4, 40, 100), torch.tensor([[999, 999]]))

    def propose():
        rois, _, _ = ops.generate_proposals(*head, anchors, torch.ones(4000, 4), -1, -1)
        return ops.distribute_fpn_proposals(rois, 2, 5, 4, 224)

    assert 0 < largest_allocation(propose) < 10 * anchors.nbytes
