"""Trains a tiny detector of drawn shapes with varifocal_loss, and runs multiclass_nms."""

import argparse
import importlib.util
from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn

import torch_paddle_ops as ops

SIZE, STRIDE, NAMES = 64, 8, ("square", "disc", "cross")
CELLS = torch.cartesian_prod(*[torch.arange(STRIDE / 2, SIZE, STRIDE)] * 2).flip(1)  # x, then y
QUARTERS = torch.tensor([[16.0, 16], [48, 16], [16, 48], [48, 48]])
# The threshold of the score, the two top-k limits, and the threshold of the IoU.
LIMITS = (0.4, 100, 20, 0.4)


def draw(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Images with a shape in each quarter, their boxes (count, 4, 4) and classes (count, 4)."""
    centres, radii = QUARTERS + 8 * torch.rand(count, 4, 2) - 4, 7 + 5 * torch.rand(count, 4, 1)
    classes, pixels = torch.randint(3, (count, 4)), torch.arange(SIZE) + 0.5
    x, y = ((pixels - centres[..., k, None]).abs() / radii for k in range(2))
    x, y, kind = x[:, :, None], y[..., None], classes[..., None, None]
    inside = (x < 1) & (y < 1) & ((kind != 1) | (x * x + y * y < 1))
    inside &= (kind != 2) | (x < 0.3) | (y < 0.3)
    images = inside.any(1, keepdim=True) + 0.1 * torch.randn(count, 1, SIZE, SIZE)
    return images, torch.cat([centres - radii, centres + radii], -1), classes


def iou(a: Tensor, b: Tensor) -> Tensor:
    sides = a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    return shared / (sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b)) - shared)


class Detector(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for before, after, stride in [(1, 16, 2), (16, 32, 2), (32, 48, 2), (48, 48, 1)]:
            self.extend([nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()])
        self.append(nn.Conv2d(48, 4 + len(NAMES), 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """A box and a logit for each class, from each cell."""
        head = super().forward(images).flatten(2).mT
        reach = STRIDE * head[..., :4].exp()
        return torch.cat([CELLS - reach[..., :2], CELLS + reach[..., 2:]], -1), head[..., 4:] - 2


def loss_of(model: Detector, images: Tensor, truth: Tensor, classes: Tensor) -> Tensor:
    """The cells near a shape's centre learn its box, and that box's IoU as the score."""
    boxes, logits = model(images)
    distance, nearest = torch.cdist(CELLS, (truth[..., :2] + truth[..., 2:]) / 2).min(-1)
    near = distance < 7
    quality = iou(boxes, truth.take_along_dim(nearest[..., None], 1))
    label = nn.functional.one_hot(classes.gather(1, nearest), len(NAMES)) * near[..., None]
    target = label * quality.detach()[..., None]
    scoring = ops.varifocal_loss(logits, target, label, use_sigmoid=True)
    return (scoring + 2 * (1 - quality[near]).sum()) / near.sum()


def compare_with_paddle(boxes: Tensor, scores: Tensor, rows: Tensor) -> None:
    paddle = importlib.import_module("paddle")
    arrays = [paddle.to_tensor(tensor.contiguous().numpy()) for tensor in (boxes, scores)]
    theirs = paddle._C_ops.multiclass_nms3(*arrays, None, *LIMITS, True, 1.0, -1)[0]
    if not torch.equal(torch.from_numpy(theirs.numpy()), rows):
        raise SystemExit("Paddle keeps other rows.")
    print(f"Paddle keeps the same {len(rows)} rows.")


def save_picture(images: Tensor, found: list[Tensor], path: Path) -> None:
    figure, grid = plt.subplots(2, 4, figsize=(10, 5), layout="constrained")
    for axes, image, rows in zip(grid.flat, images, found, strict=False):
        axes.imshow(image[0], cmap="gray", extent=(0, SIZE, SIZE, 0))
        axes.axis("off")
        for kind, score, x1, y1, x2, y2 in rows.tolist():
            colour = f"C{int(kind) + 1}"
            axes.add_patch(plt.Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour))
            axes.text(x1, y1 - 1, f"{NAMES[int(kind)]} {score:.2f}", color=colour, fontsize=8)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=Path("results/shapes.png"))
    args = parser.parse_args()
    torch.manual_seed(0)
    model, steps = Detector(), 250
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model, *draw(16)).backward()
        optimizer.step()
        schedule.step()

    images, truth, classes = draw(50)
    with torch.no_grad():
        boxes, logits = model.eval()(images)
    scores = logits.sigmoid().mT
    rows, counts, _ = ops.multiclass_nms(boxes, scores, *LIMITS)
    assert counts is not None
    found = list(rows.split(counts.tolist()))
    hits = sum(
        int(((iou(own[:, None, 2:], wanted) > 0.5) & (own[:, :1] == kinds)).any(0).sum())
        for own, wanted, kinds in zip(found, truth, classes, strict=True)
    )
    print(f"Found {hits} of {classes.numel()} new shapes, and {len(rows) - hits} other boxes.")
    save_picture(images, found, args.picture)
    print(f"Boxes: {args.picture}")
    if importlib.util.find_spec("paddle"):
        compare_with_paddle(boxes, scores, rows)


if __name__ == "__main__":
    main()
