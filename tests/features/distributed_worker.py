"""Run by test_distributed.py under torchrun. Every rank compares itself with one process."""

import contextlib
import copy

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel
from torch.nn.parallel import DistributedDataParallel

import torch_paddle_ops as ops
from models.graphs import NEW, recorded
from support.harness import each, evaluate, inputs, kernels_run, with_one_output
from support.ranks import leave_group
from support.table import TABLE, supporting

SHAPE = (8, 3, 2)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def check_dtensor(row, mesh):
    tensors = inputs(row, SHAPE)
    sharded = {
        name: distribute_tensor(tensor, mesh, [Replicate() if name in row.shared else Shard(0)])
        for name, tensor in tensors.items()
    }
    actual = evaluate(row, sharded, row.grads, torch.ones_like)
    expected = evaluate(row, tensors, row.grads, torch.ones_like)
    torch.testing.assert_close(list(map(whole, actual)), expected, msg=lambda m: f"{row.name}: {m}")
    for name, result in zip(("output", *row.grads), actual, strict=True):
        if result.dim() and name not in row.shared:
            assert result.placements == (Shard(0),), (row.name, name, result.placements)


def check_classes_sharded(mesh):
    def sharded(tensor):
        return distribute_tensor(tensor, mesh, [Shard(1)])

    with loss_parallel():
        x = sharded(torch.zeros(1, 4)).requires_grad_()
        ops.cross_entropy(x, torch.tensor([0])).backward()
        assert whole(x.grad).tolist() == [[-0.75, 0.25, 0.25, 0.25]]

    for row in supporting("dtensor"):
        if row.class_axis is None:
            continue
        tensors, name = inputs(row, (3, 6)), row.grads[0]
        expected = evaluate(row, tensors, row.grads, torch.ones_like)
        for context in (loss_parallel, contextlib.nullcontext):
            with context():
                actual = evaluate(
                    row, tensors | {name: sharded(tensors[name])}, [name], torch.ones_like
                )
                torch.testing.assert_close(list(map(whole, actual)), expected)


class Model(torch.nn.Module):
    """Every row, each behind a trained scale and shift."""

    def __init__(self, rows):
        super().__init__()
        self.rows = rows
        self.scale = torch.nn.Parameter(torch.ones(len(rows)))
        self.shift = torch.nn.Parameter(torch.zeros(len(rows)))

    def forward(self, batch):
        total = 0
        for row, tensors, scale, shift in zip(
            self.rows, batch, self.scale, self.shift, strict=True
        ):
            name = row.grads[0]
            total = total + row({**tensors, name: tensors[name] * scale + shift}).mean()
        return total


def train(model, rows, batch):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        with kernels_run(*(row.kernel_name for row in rows)):
            model(batch).backward()
        optimizer.step()
    return [whole(tensor).detach() for p in model.parameters() for tensor in (p, p.grad)]


def check_training(mesh):
    # Only an unreduced loss averages over ranks to what one process computes.
    rows = [
        with_one_output(row)
        for row in TABLE
        if row.grads
        and row.options.get("reduction", "none") == "none"
        and "dtensor" in row.features
    ]
    batch, model = [inputs(row, SHAPE) for row in rows], Model(rows)
    own_part = [
        {n: t if n in row.shared else t.chunk(mesh.size())[mesh.get_rank()] for n, t in ts.items()}
        for row, ts in zip(rows, batch, strict=True)
    ]
    expected = train(copy.deepcopy(model), rows, batch)
    for wrap in (DistributedDataParallel, lambda module: fully_shard(module, mesh=mesh)):
        torch.testing.assert_close(train(wrap(copy.deepcopy(model)), rows, own_part), expected)


def check_loaded_model(name, mesh):
    """In eval mode, where the samples of a batch do not affect each other."""

    def gradients(model, batch):
        for _ in range(2):  # DDP notices an unused parameter in the second step
            each(model(*batch))[0][..., 0].mean().backward()
        return [whole(p.grad) for p in model.parameters() if p.requires_grad]

    model, batch = ops.load_model(NEW / name), recorded(NEW / name)[0].values()
    own_part = [tensor.chunk(mesh.size())[mesh.get_rank()] for tensor in batch]
    expected = gradients(copy.deepcopy(model), batch)
    for wrap in (DistributedDataParallel, lambda module: fully_shard(module, mesh=mesh)):
        torch.testing.assert_close(gradients(wrap(copy.deepcopy(model)), own_part), expected)


if __name__ == "__main__":
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for row in map(with_one_output, supporting("dtensor")):
        check_dtensor(row, mesh)
    check_classes_sharded(mesh)
    check_training(mesh)
    for name in ("classifier", "tagger"):
        check_loaded_model(name, mesh)
    print(f"rank {dist.get_rank()} matches")
    leave_group()
