"""Gives Baidu's PP-OCRv4 recogniser a set of characters of our own, tunes it, and saves it."""

import argparse
import importlib.util
import random
import sys
from pathlib import Path

import torch
from in_paddle import results_in_paddle
from ocr import folder_or_hub
from torch import nn
from tune_ocr import DIGITS_IN_LINE, LINE_WIDTH, LIT, draw_display, report_accuracy, train_step

import torch_paddle_ops as ops
from torch_paddle_ops.pipelines.hub import local_path

CHARACTERS = list(LIT)  # the ten digits, which the model knows, and three signs that it does not


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = "a model's folder, or its name on Hugging Face"
    parser.add_argument("--recogniser", default="PaddlePaddle/PP-OCRv4_mobile_rec", help=where)
    parser.add_argument("--characters", type=Path, help="its old ones, if it has no inference.yml")
    parser.add_argument("--steps", type=int, default=150, help="of 8 lines each")
    parser.add_argument("--unseen", type=int, default=200, help="lines to test on")
    parser.add_argument("--out", type=Path, default=Path("results/new-characters"))
    args = parser.parse_args()
    if args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty; remove it, or pass another --out")

    torch.manual_seed(0)
    try:
        path = local_path(folder_or_hub(args.recogniser))
        model = ops.load_model(path, labels=CHARACTERS, old_labels=args.characters)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    reader = ops.pipeline(model, min_width=LINE_WIDTH)

    draw = random.Random(0)

    def random_text() -> str:
        return "".join(draw.choices(CHARACTERS, k=DIGITS_IN_LINE))

    unseen = [random_text() for _ in range(args.unseen)]
    unseen_pictures = [draw_display(text, draw) for text in unseen]
    report_accuracy("Before", reader(unseen_pictures), unseen)

    # The new characters start from nothing, so the last layer learns faster than the rest.
    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    in_head = set(head.parameters())
    optimizer = torch.optim.Adam([each for each in model.parameters() if each not in in_head], 1e-4)
    optimizer.add_param_group({"params": head.parameters(), "lr": 1e-2})
    for step in range(1, args.steps + 1):
        texts = [text for text in (random_text() for _ in range(8)) if text not in unseen]
        (lines,) = reader.preprocess([draw_display(text, draw) for text in texts]).values()
        labels = torch.tensor([[reader.labels.index(each) for each in text] for text in texts])
        loss = train_step(model, optimizer, lines, labels)
        if step % 25 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)

    ops.save_model(model, args.out)
    saved = ops.pipeline(args.out, min_width=LINE_WIDTH)
    print(f"Saved in {args.out}, with the characters {''.join(saved.labels[1:]).strip()}")
    results = saved(unseen_pictures)
    report_accuracy("After", results, unseen)
    if importlib.util.find_spec("paddle"):
        theirs = results_in_paddle(args.out, saved, unseen_pictures)
        alike = sum(ours.text == other.text for ours, other in zip(results, theirs, strict=True))
        print(f"Paddle agrees on {alike} of {len(unseen)} lines")


if __name__ == "__main__":
    main()
