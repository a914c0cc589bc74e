"""Shards of classes on threads that stand in for ranks, so that the emulation can run them too."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import bad_arguments, evaluate, inputs, kernels_run, over, reference_route
from support.table import TABLE
from torch_paddle_ops.ops._support import agreement, class_shards
from torch_paddle_ops.ops._support.class_shards import ShardedCrossEntropyFunction, Sharding
from torch_paddle_ops.ops._support.loss import REDUCTIONS


@pytest.fixture
def on_ranks(monkeypatch):
    """Calls work(rank) on each of `count` threads. A rank's group is its number."""

    def run(count, work):
        barrier, posted = threading.Barrier(count, timeout=60), [None] * count

        def gathered(tensor, rank):
            posted[rank] = tensor
            barrier.wait()
            everyone = torch.cat(posted)
            barrier.wait()
            return everyone

        for module in (agreement, class_shards):
            monkeypatch.setattr(module, "all_gather", gathered)
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(work, range(count)))

    return run


def assert_shards_give_the_whole(on_ranks, row, tensors, widths, **tolerance):
    options, axis = row.options, row.class_axis % tensors["input"].dim()
    soft = tensors["label"].shape == tensors["input"].shape

    def work(rank):
        first, width = sum(widths[:rank]), widths[rank]
        label = tensors["label"]
        own = [label.narrow(axis, first, width) if soft else label.unsqueeze(axis)]
        for name in ("weight", "prior_dist"):
            own.append(tensors[name][first : first + width] if name in tensors else None)
        own += [soft, axis, options.get("label_smoothing", 0.0), options.get("ignore_index", -100)]
        own += [REDUCTIONS.index(options["reduction"]), False, options.get("use_softmax", True)]
        sharding = Sharding("test", (rank,), first_class=first, whole_shape=tensors["input"].shape)
        with kernels_run("parallel_cross_entropy", "parallel_cross_entropy_backward"):
            shard = {"x": tensors["input"].narrow(axis, first, width)}
            return evaluate(
                lambda t: ShardedCrossEntropyFunction.apply(t["x"], *own, sharding), shard, "x"
            )

    losses, grads = zip(*on_ranks(len(widths), work), strict=True)
    with reference_route():
        wide = {name: t.double() if t.is_floating_point() else t for name, t in tensors.items()}
        loss, grad = evaluate(row, wide, ["input"])
    assert all(torch.equal(other, losses[0]) for other in losses)
    actual = losses[0].view(loss.shape), torch.cat(grads, axis)
    torch.testing.assert_close(actual, (loss, grad), check_dtype=False, **tolerance)


ROWS = [row for row in TABLE if row.function is ops.cross_entropy]


@over(ROWS)
@pytest.mark.parametrize("widths", [(3, 0, 1, 15), (70, 500), (40_000, 66_000)], ids=str)
def test_uneven_and_empty_shards(row, widths, on_ranks, device):
    shape = (2, sum(widths), 1) if sum(widths) > 1000 else (3, sum(widths), 35)
    shape = shape if row.class_axis == 1 else (shape[0], shape[2], shape[1])
    for dtype, tolerance in [(torch.float32, 1e-5), (torch.bfloat16, 5e-3)]:
        tensors = inputs(row, shape, dtype, device)
        assert_shards_give_the_whole(on_ranks, row, tensors, widths, rtol=tolerance, atol=1e-5)


@over([row for row in ROWS if row.name.split("-")[1] in ("indices", "smoothed")])
def test_shard_of_minus_infinity_and_nan_in_an_ignored_row(row, on_ranks, device):
    tensors = inputs(row, (6, 9), torch.float64, device)
    tensors["label"] = torch.tensor(
        [0, 2, 3, 0, 2, row.options.get("ignore_index", -100)], device=device
    )
    tensors["input"][:, 4:], tensors["input"][-1] = -torch.inf, torch.nan
    assert_shards_give_the_whole(on_ranks, row, tensors, (4, 5))


def test_label_outside_the_classes():
    with pytest.raises(IndexError, match=r"from 0 to 2, or ignore_index \(-100\), but got 3"):
        ops.parallel_cross_entropy(ones(2, 3), torch.tensor([[0], [3]]))


def test_ignored_rows_of_no_classes(device):
    label = torch.full((2,), -100, device=device)
    assert ops.parallel_cross_entropy(ones(2, 0, device=device), label).tolist() == [[0], [0]]


loss = ops.parallel_cross_entropy
test_bad_arguments = bad_arguments(
    (loss, (ones(2, 3), ones(2, 3)), {}, ValueError, r"label should have shape \(2,\) or \(2, 1\)"),
    (loss, (ones(2, 3), ones(2), 0), {}, TypeError, "group should be a ProcessGroup"),
    (loss, (ones(2, 3), ones(2)), {"label_smoothing": 2}, ValueError, "label_smoothing"),
)
