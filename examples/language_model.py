"""Fine-tunes distilgpt2 with smoothing toward a unigram prior, with the fused loss and without.

The default text is the Python language reference that ships with the interpreter.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_paddle_ops as ops

SMOOTHING = 0.1


def fused_loss(logits: Tensor, targets: Tensor, prior: Tensor) -> Tensor:
    return ops.cross_entropy(logits, targets, label_smoothing=SMOOTHING, prior_dist=prior)


def plain_loss(logits: Tensor, targets: Tensor, prior: Tensor) -> Tensor:
    log_p = logits.flatten(0, 1).log_softmax(-1)
    own = F.nll_loss(log_p, targets.flatten())
    return (1 - SMOOTHING) * own - SMOOTHING * (log_p @ prior).mean()


def train(fused: bool, args: argparse.Namespace) -> tuple[list[float], float, float]:
    """The losses, the median seconds of a step, and the peak bytes of this process."""
    text = args.text.read_text() if args.text else "\n".join(topics.values())
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    if len(tokens) <= args.length:
        raise ValueError(f"the text has {len(tokens)} tokens, and --length needs more")
    # In eval mode there is no dropout, so the two runs differ only in their loss function.
    model = AutoModelForCausalLM.from_pretrained(args.model).eval()
    counts = torch.bincount(tokens, minlength=model.config.vocab_size) + 0.01
    prior = counts / counts.sum()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    windows = tokens.unfold(0, args.length + 1, 1)

    torch.manual_seed(0)
    losses, seconds = [], []
    for _ in range(args.steps):
        batch = windows[torch.randint(len(windows), (args.batch,))]
        start = time.perf_counter()
        loss_of = fused_loss if fused else plain_loss
        loss = loss_of(model(batch[:, :-1], use_cache=False).logits, batch[:, 1:], prior)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return losses, statistics.median(seconds), peak * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--text", type=Path, help="a text file to train on")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    args = parser.parse_args()

    runs = {}
    for name, fused in [("torch_paddle_ops", True), ("plain torch", False)]:
        # A process each, so that the peaks are separate.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            runs[name], seconds, peak = pool.apply(train, (fused, args))
        losses = " ".join(f"{loss:.5f}" for loss in runs[name])
        print(f"{name:17} {seconds:.2f} s a step, peak {peak / 1e9:.2f} GB, losses {losses}")
    gap = max(abs(ours - plain) for ours, plain in zip(*runs.values(), strict=True))
    print(f"The losses differ by at most {gap:.1e}")
    if not gap < 1e-3:
        raise SystemExit("That is more than rounding explains.")


if __name__ == "__main__":
    main()
