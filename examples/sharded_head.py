"""Trains an output layer whose classes are split across processes, beside the same layer whole.

torchrun --nproc-per-node=2 examples/sharded_head.py
"""

import torch
import torch.distributed as dist

import torch_paddle_ops as ops

FEATURES, CLASSES, BATCH, STEPS, SMOOTHING, TOLERANCE = 64, 1001, 512, 60, 0.1, 1e-5


def main() -> None:
    if not dist.is_torchelastic_launched():
        raise SystemExit(__doc__)
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)  # so that every rank draws the same weights and batches
    centres = torch.randn(CLASSES, FEATURES)
    whole = (0.01 * torch.randn(CLASSES, FEATURES)).requires_grad_()
    shard = whole.detach().tensor_split(ranks)[rank].clone().requires_grad_()
    optimizer = torch.optim.SGD([shard, whole], lr=2.0)
    criterion = ops.nn.ParallelCrossEntropy(reduction="mean", label_smoothing=SMOOTHING)

    losses, gaps = [], []
    for _ in range(STEPS):
        label = torch.randint(CLASSES, (BATCH,))
        x = centres[label] + 0.5 * torch.randn(BATCH, FEATURES)
        # If x came from a trained network, its gradient would have to be summed over the ranks.
        loss = criterion(x @ shard.T, label)
        alone = torch.nn.functional.cross_entropy(x @ whole.T, label, label_smoothing=SMOOTHING)
        optimizer.zero_grad()
        (loss + alone).backward()
        optimizer.step()
        losses.append(loss.item())
        gaps.append(abs(loss.item() - alone.item()))
    dist.destroy_process_group()

    if rank == 0:
        print(f"{ranks} processes share {CLASSES} classes, and the first holds {len(shard)}.")
        print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} steps.")
        print(f"It and torch's loss on one process differ by at most {max(gaps):.1e}")
    if not max(gaps) < TOLERANCE:
        raise SystemExit(f"The losses differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
