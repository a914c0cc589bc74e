"""Times cross entropy with its classes split across processes, beside torch's loss_parallel.

torchrun --nproc-per-node=2 -m benchmarks.sharded
"""

import argparse
import os
import random
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel

import torch_paddle_ops as ops

from . import measure, report
from .runners import Runner

SHAPE = (2048, 50257)


def runners() -> list[Runner]:
    torch.manual_seed(0)
    mesh, label = (
        init_device_mesh("cpu", (dist.get_world_size(),)),
        torch.randint(SHAPE[1], SHAPE[:1]),
    )
    sharded = distribute_tensor(torch.randn(SHAPE), mesh, [Shard(1)], src_data_rank=None)
    local = sharded.to_local().contiguous().requires_grad_()
    sharded = DTensor.from_local(
        local.detach(), mesh, [Shard(1)], shape=sharded.shape, stride=sharded.stride()
    )
    sharded.requires_grad_()

    def step(loss: Tensor, logits: Tensor) -> list[Tensor]:
        results = [loss.detach(), *torch.autograd.grad(loss, logits)]
        return [t.to_local() if isinstance(t, DTensor) else t for t in results]

    def plain(epsilon: float) -> list[Tensor]:
        loss = ops.parallel_cross_entropy(local, label, reduction="mean", label_smoothing=epsilon)
        return step(loss, local)

    def in_torch() -> list[Tensor]:
        with loss_parallel():
            return step(F.cross_entropy(sharded, label), sharded)

    return [
        Runner("`parallel_cross_entropy`", lambda: plain(0.0)),
        Runner(
            "`cross_entropy` of a DTensor", lambda: step(ops.cross_entropy(sharded, label), sharded)
        ),
        Runner("torch's `loss_parallel`", in_torch),
        Runner("`parallel_cross_entropy`, with smoothing", lambda: plain(0.1)),
    ]


def clock_of_slowest(runner: Runner, repeats: int) -> float:
    """Every rank gets the same time, and so takes the same decisions."""
    seconds = torch.tensor(measure.cpu_clock(runner, repeats))
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks.sharded", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/sharded.json"))
    args = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    all_runners = runners()
    expected = all_runners[0].call()
    for runner in all_runners[1:3]:
        torch.testing.assert_close(runner.call(), expected, rtol=1e-4, atol=1e-12)
    random.seed(0)  # every rank must shuffle alike
    times, size = measure.interleave(all_runners, clock_of_slowest, 0), expected[1].nbytes
    rows = [
        {
            "call": r.peer,
            "seconds": time,
            "logits": size,
            "peak": measure.peak_bytes(r.call, "cpu") - size,
        }
        for r, time in zip(all_runners, times, strict=True)
    ]
    if dist.get_rank() == 0:
        report.write_run(args.out, measure.setting() | {"ranks": dist.get_world_size()}, rows)
        print(table(rows))
    dist.destroy_process_group()


def table(rows: list[report.Row]) -> str:
    lines = [
        [
            "Call",
            "Time",
            "`loss_parallel`'s time over it",
            "Peak beyond the logits and their gradient",
        ]
    ]
    for row in rows:
        peak = f"{row['peak'] / 1e6:.2f} MB, {row['peak'] / row['logits']:.2%} of the local logits"
        ratio = rows[2]["seconds"] / row["seconds"]
        lines.append([row["call"], report.duration(row["seconds"]), f"{ratio:.2f}", peak])
    return report.markdown(lines)


if __name__ == "__main__":
    main()
