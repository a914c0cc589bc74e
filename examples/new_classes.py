"""Gives a small exported detector new classes, trains it on drawn shapes, and saves it."""

import argparse
import importlib.util
import random
from pathlib import Path
from typing import Any, NamedTuple

import torch
from in_paddle import results_in_paddle
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import torch_paddle_ops as ops

DETECTOR = Path(__file__).parent / "small_detector"  # it is shaped like PP-YOLOE, and untrained
LABELS, SIDE, STRIDES = ["disc", "square", "triangle"], 96, (16, 8)


class Scene(NamedTuple):
    picture: Image.Image
    classes: Tensor
    boxes: Tensor


def draw_scene(draw: random.Random) -> Scene:
    """Up to four shapes, each in a quarter of its own."""
    picture = Image.new("RGB", (SIDE, SIDE), tuple(draw.choices(range(90), k=3)))
    pen, classes, boxes = ImageDraw.Draw(picture), [], []
    for quarter in draw.sample(range(4), draw.randint(0, 4)):
        size, colour = draw.randint(18, 40), tuple(draw.choices(range(140, 256), k=3))
        x, y = (half * SIDE // 2 + draw.randint(0, SIDE // 2 - size) for half in divmod(quarter, 2))
        box, label = (x, y, x + size, y + size), draw.choice(LABELS)
        if label == "triangle":
            pen.polygon([(x + size / 2, y), (x + size, y + size), (x, y + size)], colour)
        else:
            (pen.ellipse if label == "disc" else pen.rectangle)(box, colour)
        classes.append(LABELS.index(label))
        boxes.append(box)
    return Scene(picture, torch.tensor(classes).long(), torch.tensor(boxes).reshape(-1, 4))


def count_hits(found: Any, scene: Scene) -> int:
    """The shapes that have a box of their class, with a generalised IoU of over a half."""
    is_near = ops.giou_loss(*torch.broadcast_tensors(found.boxes[:, None], scene.boxes)) < 0.5
    return int((is_near & (found.classes[:, None] == scene.classes)).any(0).sum())


def is_alike(ours: Any, theirs: Any) -> bool:
    return ours.labels == theirs.labels and torch.allclose(ours.boxes, theirs.boxes, atol=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="of 16 pictures each")
    parser.add_argument("--out", type=Path, default=Path("results/new-classes"))
    parser.add_argument("--picture", type=Path, default=Path("results/new-classes.png"))
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty; remove it, or pass another --out")

    torch.manual_seed(0)
    draw = random.Random(0)
    preprocess = ops.pipeline(DETECTOR).preprocess
    maps = ["yolo_head.pred_cls", "yolo_head.pred_reg"]
    model = ops.load_model(DETECTOR, labels=LABELS, outputs=maps).train()
    criterion = ops.nn.PPYOLOELoss(STRIDES)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.steps)
    for step in range(1, args.steps + 1):
        pictures, classes, boxes = zip(*(draw_scene(draw) for _ in range(16)), strict=True)
        outputs = model(preprocess(pictures)["image"])
        loss = criterion(
            outputs[:2],
            outputs[2:],
            pad_sequence(list(classes), batch_first=True, padding_value=-1),
            pad_sequence(list(boxes), batch_first=True),
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    ops.save_model(model, args.out)
    detect = ops.pipeline(args.out)
    print(f"Saved in {args.out}, with the labels {detect.labels}")
    scenes = [draw_scene(draw) for _ in range(100)]
    unseen = [scene.picture for scene in scenes]
    results = detect(unseen)
    hits, shapes = sum(map(count_hits, results, scenes)), sum(len(s.boxes) for s in scenes)
    others = sum(len(result.boxes) for result in results) - hits
    print(f"Found {hits} of {shapes} unseen shapes, and {others} other boxes")
    args.picture.parent.mkdir(parents=True, exist_ok=True)
    max(results, key=lambda result: len(result.boxes)).draw().save(args.picture)
    print(f"Boxes: {args.picture}")
    if importlib.util.find_spec("paddle"):
        alike = sum(map(is_alike, results, results_in_paddle(args.out, detect, unseen)))
        print(f"Paddle agrees on {alike} of {len(unseen)} pictures")


if __name__ == "__main__":
    main()
