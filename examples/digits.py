"""Trains a Maxout network on scikit-learn's handwritten digits with the five core operators.

It also runs on several processes: torchrun --nproc-per-node 2 examples/digits.py
"""

import argparse
import copy
import statistics
import time
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import torch.distributed as dist
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import trange

import torch_paddle_ops as ops

CLASSES, BATCH, POOL, TARGET = 10, 64, 4, 0.97


class MaxoutNet(nn.Module):
    def __init__(self, mean_image: Tensor) -> None:
        super().__init__()
        self.mean_image = nn.Buffer(mean_image)
        self.first = nn.Conv2d(1, 16 * POOL, 3, padding=1)
        self.second = nn.Conv2d(16, 32 * POOL, 3, stride=2, padding=1)
        self.classify = nn.Linear(32 * 4 * 4, CLASSES)

    def forward(self, images: Tensor, plain: bool = False) -> Tensor:
        x = images - self.mean_image if plain else ops.elementwise_sub(images, self.mean_image, 1)
        for convolve in (self.first, self.second):
            x = convolve(x)
            x = x.unflatten(1, (-1, POOL)).max(2).values if plain else ops.maxout(x, POOL)
        return self.classify(x.flatten(1))


def loss_of(scores: Tensor, digits: Tensor, plain: bool) -> Tensor:
    """Smoothed cross entropy, each class against the rest, and the digit against its best rival."""
    is_digit = F.one_hot(digits, CLASSES).bool()
    own = scores.gather(1, digits[:, None]).squeeze(1)
    rival = scores.masked_fill(is_digit, -torch.inf).amax(1)
    if plain:
        target = 0.9 * is_digit + 0.1 / CLASSES
        z = torch.where(is_digit, scores, -scores)
        one_vs_rest = torch.where(z < -1, -4 * z, (1 - z).relu().square()).mean()
        ranking = (1 - (own - rival)).relu().mean()
    else:
        target = ops.label_smooth(digits, epsilon=0.1, num_classes=CLASSES)
        one_vs_rest = ops.modified_huber_loss(scores, is_digit, reduction="mean")
        ranking = ops.margin_rank_loss(torch.ones_like(own), own, rival, 1.0, reduction="mean")
    return F.cross_entropy(scores, target) + one_vs_rest + ranking


class Trainer:
    def __init__(self, model: nn.Module, plain: bool, steps: int) -> None:
        self.model = DistributedDataParallel(model) if dist.is_initialized() else model
        self.plain = plain
        self.optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        self.schedule = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 5e-3, steps)
        self.losses: list[float] = []
        self.seconds: list[float] = []

    def step(self, images: Tensor, digits: Tensor) -> None:
        start = time.perf_counter()
        loss = loss_of(self.model(images, self.plain), digits, self.plain)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.seconds.append(time.perf_counter() - start)
        self.schedule.step()
        self.losses.append(loss.item())


def load() -> list[Tensor]:
    """Training images, held-out images, training digits, held-out digits."""
    data = load_digits()
    images = data.images.astype("float32")[:, None] / 16
    parts = train_test_split(
        images, data.target, test_size=0.25, random_state=0, stratify=data.target
    )
    return [torch.from_numpy(part) for part in parts]


def plot(ours: Trainer, plain: Trainer, accuracies: list[float], path: Path) -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.semilogy(ours.losses, label="torch_paddle_ops")
    left.semilogy(plain.losses, ":", label="plain torch")
    left.set(xlabel="step", ylabel="training loss")
    left.legend()
    right.plot(range(1, len(accuracies) + 1), accuracies, marker=".")
    right.set(xlabel="epoch", ylabel="held-out accuracy")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--picture", type=Path, default=Path("results/digits.png"))
    args = parser.parse_args()

    rank, processes = 0, 1
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        rank, processes = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    images, held_out_images, digits, held_out_digits = load()
    model = MaxoutNet(images.mean(0))
    batches = len(images) // BATCH
    ours = Trainer(model, False, args.epochs * batches)
    plain = Trainer(copy.deepcopy(model), True, args.epochs * batches)

    accuracies = []
    for _ in (progress := trange(args.epochs, unit="epoch", disable=rank > 0)):
        for batch in torch.randperm(len(images)).split(BATCH)[:batches]:
            share = batch[rank::processes]
            ours.step(images[share], digits[share])
            plain.step(images[share], digits[share])
        with torch.no_grad():
            right = model(held_out_images).argmax(1) == held_out_digits
        accuracies.append(right.float().mean().item())
        progress.set_postfix(loss=f"{ours.losses[-1]:.3f}", held_out=f"{accuracies[-1]:.1%}")

    if dist.is_initialized():
        dist.destroy_process_group()
        if rank > 0:
            return
        print(f"Trained on {processes} processes")
    plot(ours, plain, accuracies, args.picture)
    our_step, plain_step = (statistics.median(t.seconds) * 1e3 for t in (ours, plain))
    print(f"Held-out accuracy: {accuracies[-1]:.1%} of {len(held_out_digits)} images")
    print(f"Instruction set:   {ops.build_info()['instruction_set']}")
    print(f"Step time:         {our_step:.2f} ms, and {plain_step:.2f} ms in plain torch")
    print(f"Learning curve:    {args.picture}")
    if accuracies[-1] < TARGET:
        raise SystemExit(f"The accuracy is below {TARGET:.0%}.")


if __name__ == "__main__":
    main()
