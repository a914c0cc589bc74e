"""Run by test_distributed.py: cross entropy across ranks, against float64 on one process."""

import contextlib
import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel
from torch.utils._pytree import tree_leaves

import torch_paddle_ops as ops
from support.harness import KernelLog, evaluate, inputs, transform_route, upstream_for
from support.ranks import leave_group
from support.table import TABLE
from torch_paddle_ops._core.extension import HAS_LIBRARY

KERNELS = ["parallel_cross_entropy", "parallel_cross_entropy_backward"] if HAS_LIBRARY else []


class Traffic(KernelLog):
    """Also notes the size of each collective."""

    def __init__(self):
        super().__init__()
        self.collectives = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in func.namespace and "wait" not in func.name() and "wrap" not in func.name():
            self.collectives.append(sum(tensor.numel() for tensor in tree_leaves(args[0])))
        return super().__torch_dispatch__(func, types, args, kwargs)


def counted_step(function, x, upstream):
    """The loss, the gradient, and the elements in each collective of forward."""
    x = x.detach().requires_grad_()
    with Traffic() as forward:
        loss = function(x)
    grad = upstream(loss)
    with Traffic() as backward:
        # Not backward(): torch 2.11 gathers an uneven shard's gradient to store it in a leaf.
        (grad_x,) = torch.autograd.grad(loss, x, grad)
    assert forward.names + backward.names == KERNELS
    assert not backward.collectives
    return loss, grad_x, forward.collectives


def compile_whole(function):
    backend = "aot_eager" if dist.get_world_size() > 2 else "inductor"
    return torch.compile(function, fullgraph=True, backend=backend)


def exactly(function, x):
    with transform_route():
        return evaluate(lambda t: function(t["x"]), {"x": x.double()}, "x")


def assert_close(actual, expected, **tolerance):
    actual = [t.full_tensor() if isinstance(t, DTensor) else t for t in actual]
    torch.testing.assert_close(
        actual, expected, check_dtype=False, **(tolerance or {"rtol": 1e-5, "atol": 1e-5})
    )


def check_plain_shards(rank, ranks):
    widths = [700, 0, 1, 90][:ranks] if ranks > 2 else [700, 91]
    columns = slice(sum(widths[:rank]), sum(widths[: rank + 1]))
    x, label = 3 * torch.randn(2, 5, sum(widths)), torch.randint(700, (2, 5, 1))
    label[0, :2, 0] = torch.tensor([sum(widths) - 1, -100])
    masked = x.masked_fill(torch.arange(sum(widths)) >= 700, -torch.inf)
    for (logits, labels), reduction, epsilon in itertools.product(
        [(x, label), (masked, label.clamp(max=699)), (x, torch.full_like(label, -100))],
        ("none", "mean", "sum"),
        (0.0, 0.1),
    ):
        options = {"reduction": reduction, "label_smoothing": epsilon}
        layer = copy.deepcopy(ops.nn.ParallelCrossEntropy(dist.group.WORLD, **options))
        shard = logits[..., columns]
        *actual, sizes = counted_step(lambda t: layer(t, labels), shard, upstream_for)  # noqa: B023
        loss, grad = exactly(lambda t: ops.cross_entropy(t, labels, **options), logits)  # noqa: B023
        assert_close(actual, [loss, grad[..., columns]])
        assert sizes == [9 * ranks, 4 * 10 * ranks]

    def smoothed(shard):
        return ops.parallel_cross_entropy(shard, label, reduction="mean", label_smoothing=0.1)

    half, shard = {"x": x[..., columns].bfloat16()}, x[..., columns].contiguous()
    with torch.autocast("cpu"):
        actual = evaluate(lambda t: smoothed(t["x"]), half, "x")
    assert [result.dtype for result in actual] == [torch.float32, torch.bfloat16]
    assert_close(actual[:1], [ops.cross_entropy(x.bfloat16().double(), label, label_smoothing=0.1)])
    compiled = compile_whole(smoothed)
    torch.testing.assert_close(
        *(evaluate(lambda t, f=f: f(t["x"]), {"x": shard}, "x") for f in (compiled, smoothed))
    )

    with pytest.raises(IndexError, match=f"from 0 to {sum(widths) - 1}, .* but got 5000"):
        ops.parallel_cross_entropy(shard, label * 0 + 5000)
    with pytest.raises(NotImplementedError, match="first derivative"):
        torch.autograd.grad(smoothed(shard.requires_grad_()), shard, create_graph=True)


def check_disagreement(mesh):
    """Only the first rank makes the odd call. Every rank raises, and can go on afterwards."""
    x, label, is_odd = torch.randn(4, 3, 6), torch.zeros(4, 3).long(), dist.get_rank() == 0
    usual = {"input": x, "label": label}
    for subject, change in {
        "dtype": {"input": x.double()},
        "same dtype": {"input": x.bfloat16()},
        "number of rows": {"input": x[:2], "label": label[:2]},
        "shape": {"input": x.view(3, 4, 6), "label": label.view(3, 4)},
        "ignore_index": {"ignore_index": 0},
        "reduction": {"reduction": "sum"},
        "label_smoothing": {"label_smoothing": 1e-9},
        r"label should have shape|ranks \[0\] of the group are invalid": {"label": label[:2]},
    }.items():
        with pytest.raises(ValueError, match=subject):
            ops.parallel_cross_entropy(**(usual | change if is_odd else usual))

    odd_x = x.double() if is_odd else x
    with pytest.raises(RuntimeError, match="should agree"):
        compile_whole(lambda shard: ops.parallel_cross_entropy(shard, label))(odd_x)
    for dim in (0, 2):
        sharded = distribute_tensor(x, mesh, [Shard(dim)])
        with pytest.raises(ValueError, match="same dtype"):
            ops.cross_entropy(sharded.to(odd_x.dtype), label)
        with pytest.raises(ValueError, match="use of weight"):
            ops.cross_entropy(sharded, label, torch.ones(6) if is_odd else None)


def check_subgroups(mesh):
    """The rows of the mesh hold different batches, and never hear of each other's."""
    x, label = torch.randn(2, 3, 8)[mesh.get_local_rank(0)], torch.tensor([0, 7, 4])
    shard = x.chunk(2, 1)[mesh.get_local_rank(1)]
    actual = ops.parallel_cross_entropy(shard, label, mesh.get_group(1))
    torch.testing.assert_close(actual, ops.cross_entropy(x, label[:, None], reduction="none"))


def check_dtensor(mesh, placements, row, context):
    tensors = inputs(row, (3, 5, 7))
    if "ignore_index" not in row.options and tensors["label"].dim() == 2:
        tensors["label"][0] = -100  # all that the first rank has, if the batch is sharded

    def call(x):
        return row(tensors | {"input": x})

    def upstream(loss):
        return distribute_tensor(upstream_for(torch.empty(loss.shape)), mesh, loss.placements)

    with context():
        loss, grad, sizes = counted_step(
            call, distribute_tensor(tensors["input"], mesh, placements), upstream
        )
    assert_close([loss, grad], exactly(call, tensors["input"]))
    assert grad.placements == tuple(placements)
    assert len(sizes) <= 2 * mesh.ndim and max(sizes, default=0) <= 5 * 21 * mesh.size()


def check_rare_dtensors(mesh):
    x, label = torch.randn(4, 11, dtype=torch.float64), torch.tensor([0, 10, 2, 3])

    def smoothed(logits):
        return ops.cross_entropy(logits, label, label_smoothing=0.1)

    def curvature(logits):
        (grad,) = torch.autograd.grad(smoothed(logits.requires_grad_()), logits, create_graph=True)
        return list(torch.autograd.grad(grad.square().sum(), logits))

    sharded = distribute_tensor(x, mesh, [Shard(1)])
    if torch.__version__ >= "2.13":
        assert_close(curvature(sharded.detach()), curvature(x.detach()))
    else:
        with pytest.raises(NotImplementedError, match="first derivative"):
            curvature(sharded.detach())
    assert_close([smoothed(DTensor.from_local(x / mesh.size(), mesh, [Partial()]))], [smoothed(x)])
    with torch.autocast("cpu"):
        assert_close([smoothed(sharded.bfloat16())], [smoothed(x.bfloat16())], rtol=1e-5, atol=0)
    compiled = compile_whole(smoothed)
    with torch.profiler.profile() as profiler:
        actual = evaluate(lambda t: compiled(t["x"]), {"x": sharded}, "x", torch.ones_like)
    assert {f"torch_paddle_ops::{name}" for name in KERNELS} <= {e.name for e in profiler.events()}
    assert_close(actual, evaluate(lambda t: smoothed(t["x"]), {"x": x}, "x", torch.ones_like))

    label[0] = 11  # only the first rank holds that row
    is_holder = mesh.get_local_rank() == 0
    rows = distribute_tensor(x, mesh, [Shard(0)])
    for function, error in [(smoothed, IndexError), (compiled, RuntimeError)]:
        with pytest.raises(error, match="class indices") if is_holder else contextlib.nullcontext():
            function(rows)


if __name__ == "__main__":
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    check_plain_shards(rank, ranks)
    line = init_device_mesh("cpu", (ranks,))
    check_disagreement(line)
    check_rare_dtensors(line)
    cases = [(line, [place]) for place in (Shard(0), Shard(1), Shard(2), Replicate())]
    if ranks == 4:
        square = init_device_mesh("cpu", (2, 2))
        check_subgroups(square)
        cases += [(square, [Shard(a), Shard(b)]) for a, b in [(0, 2), (2, 1), (0, 1), (2, 2)]]
    rows = [row for row in TABLE if row.function is ops.cross_entropy]
    for case, row in itertools.product(cases, rows):
        for context in (contextlib.nullcontext, loss_parallel):
            check_dtensor(*case, row, context)
    print(f"rank {rank} matches")
    leave_group()
