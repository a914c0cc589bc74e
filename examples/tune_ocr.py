"""Tunes Baidu's PP-OCRv4 recogniser in torch to read a meter's display, and saves it for Paddle."""

import argparse
import importlib.util
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from in_paddle import results_in_paddle
from ocr import folder_or_hub
from PIL import Image, ImageDraw
from torch import Tensor, nn

import torch_paddle_ops as ops
from torch_paddle_ops.pipelines.hub import local_path

DIGITS_IN_LINE, LINE_WIDTH, LINE_HEIGHT = 4, 128, 48
# A segment runs between two corners of a cell that is 1 wide and 2 high.
SEGMENTS = {
    "a": [(0, 0), (1, 0)],
    "b": [(1, 0), (1, 1)],
    "c": [(1, 1), (1, 2)],
    "d": [(0, 2), (1, 2)],
    "e": [(0, 1), (0, 2)],
    "f": [(0, 0), (0, 1)],
    "g": [(0, 1), (1, 1)],
}
DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
LIT = dict(zip("0123456789", DIGITS, strict=True)) | {"☰": "adg", "⊏": "adef", "⊐": "abcd"}


def draw_display(text: str, draw: random.Random) -> Image.Image:
    """Seven-segment digits, whose unlit segments show through as they do on a real display."""
    dark, bright = draw.randint(10, 50), draw.randint(200, 255)
    faint = round(dark + (bright - dark) * draw.uniform(0.3, 0.5))
    side, slant, start = draw.uniform(15, 18), draw.uniform(0, 0.2), draw.uniform(10, 16)
    picture = Image.new("L", (LINE_WIDTH, LINE_HEIGHT), dark)
    pen = ImageDraw.Draw(picture)
    for place, digit in enumerate(text):
        for name, ends in SEGMENTS.items():
            left = start + 27 * place
            points = [(left + (x + slant * (1 - y)) * side, 24 + (y - 1) * side) for x, y in ends]
            pen.line(points, bright if name in LIT[digit] else faint, width=4)
    return picture.convert("RGB")


def report_accuracy(title: str, results: list[Any], texts: list[str]) -> None:
    right = sum(result.text == text for result, text in zip(results, texts, strict=True))
    print(f"{title}: {right} of {len(texts)} unseen lines are read correctly")


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, lines: Tensor, labels: Tensor
) -> float:
    # The graph ends in a softmax, and CTC takes logarithms with the steps first.
    log_probabilities = model(lines).clamp_min(1e-30).log().transpose(0, 1)
    steps = torch.full([len(lines)], len(log_probabilities))
    lengths = torch.full([len(lines)], DIGITS_IN_LINE)
    loss = F.ctc_loss(log_probabilities, labels, steps, lengths)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = "a model's folder, or its name on Hugging Face"
    parser.add_argument("--recogniser", default="PaddlePaddle/PP-OCRv4_mobile_rec", help=where)
    parser.add_argument("--characters", type=Path, help="one a line, if there is no inference.yml")
    parser.add_argument("--steps", type=int, default=60, help="of 8 lines each")
    parser.add_argument("--unseen", type=int, default=200, help="lines to test on")
    parser.add_argument("--out", type=Path, default=Path("results/tuned-recogniser"))
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty; remove it, or pass another --out")

    # These lines are short, and would otherwise be padded to a width of 320.
    options: dict[str, Any] = {"characters": args.characters, "min_width": LINE_WIDTH}
    try:
        model = ops.load_model(local_path(folder_or_hub(args.recogniser)))
        reader = ops.pipeline(model, **options)
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    draw = random.Random(0)
    readings = [f"{number:0{DIGITS_IN_LINE}}" for number in range(10**DIGITS_IN_LINE)]
    draw.shuffle(readings)
    unseen, for_training = readings[: args.unseen], readings[args.unseen :]
    unseen_pictures = [draw_display(text, draw) for text in unseen]
    report_accuracy("Before", reader(unseen_pictures), unseen)

    # It stays in eval mode, since batches this small would spoil the batch norms' statistics.
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    start = time.perf_counter()
    for step in range(1, args.steps + 1):
        texts = draw.sample(for_training, 8)
        (lines,) = reader.preprocess([draw_display(text, draw) for text in texts]).values()
        labels = torch.tensor([[reader.labels.index(digit) for digit in text] for text in texts])
        loss = train_step(model, optimizer, lines, labels)
        if step % 10 == 0:
            print(f"step {step}, {time.perf_counter() - start:.0f} s: loss {loss:.3f}", flush=True)
    report_accuracy("After", ops.pipeline(model, **options)(unseen_pictures), unseen)

    ops.save_model(model, args.out)
    print(f"Saved for Paddle in {args.out}")
    if importlib.util.find_spec("paddle"):
        report_accuracy("In Paddle", results_in_paddle(args.out, reader, unseen_pictures), unseen)


if __name__ == "__main__":
    main()
