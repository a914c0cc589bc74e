"""Times whole exported models beside Paddle's predictor and onnxruntime.

Set OMP_NUM_THREADS first, which all sides follow.
"""

import argparse
import contextlib
import hashlib
import importlib.metadata
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import torch_paddle_ops as ops

from . import measure, model_worker, report

PEERS = {"paddle": "Paddle", "onnxruntime": "onnxruntime"}
OURS = {"loaded": "As loaded", "eager": "Optimised"}
ROUNDS, SECONDS_A_TURN = 5, 0.1
# The threads of the side that ran last spin for a while, and would slow the next.
SECONDS_TO_SETTLE = 0.25
TOLERANCE = 1e-3  # of an output's largest magnitude
ONNX_FILES = Path("results/onnx")
CONVERT = """import sys, onnxruntime, paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version=16, verbose=False)
onnxruntime.InferenceSession(sys.argv[3])"""


class Side(NamedTuple):
    peer: str
    pipe: Any
    outputs: list[np.ndarray]


def make_inputs(model: Any, shapes: str) -> list[Tensor]:
    """`shapes` is like 1x3x48x320, with commas between inputs.

    Floats are random in the first input, and 1 in the others, as for a scale. Integers are 1 in the
    first, as for tokens, and 0 in the others, as for their types.
    """
    first, *others = (
        torch.zeros([int(size) for size in shape.split("x")], dtype=declared.dtype)
        for declared, shape in zip(model.declared_inputs, shapes.split(","), strict=True)
    )
    first = first.uniform_(-1, 1) if first.is_floating_point() else first + 1
    return [first, *(each + 1 if each.is_floating_point() else each for each in others)]


def onnx_files(
    model: Any, inputs: Sequence[Tensor], paths: Sequence[Path], kept: Path
) -> list[Path]:
    """torch's export of the loaded model and Paddle2ONNX's file, where those can be made.

    They take long to write, so they are kept for a run with another number of threads.
    """
    if not kept.exists():
        kept.mkdir(parents=True)
        theirs = kept / "paddle.onnx"
        # In a process of its own, since it aborts on a graph that it cannot convert.
        if subprocess.run([sys.executable, "-c", CONVERT, *paths, theirs]).returncode:
            theirs.unlink(missing_ok=True)
        if "while_loop" not in model.code:  # which torch refuses, or unrolls for many minutes
            names = model.input_names
            torch.onnx.export(
                model, tuple(inputs), kept / "torch.onnx", input_names=names, verbose=False
            )
    return sorted(kept.glob("*.onnx"))


def start_side(stack: contextlib.ExitStack, peer: str, *arguments: Any) -> Side | None:
    """None if it cannot run the model."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=model_worker.serve, args=(theirs, *arguments))
    process.start()
    theirs.close()
    stack.callback(process.kill)
    try:
        return Side(peer, ours, ours.recv())
    except EOFError:
        return None


def is_equal(outputs: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
    """Near a tie, rounding may change an integer, such as a pixel's class."""
    for got, want in zip(outputs, expected, strict=True):
        if got.shape != want.shape:
            return False
        gaps = np.abs(got.astype(np.float64) - want)
        if want.dtype.kind == "f" and not gaps.max(initial=0) <= TOLERANCE * np.abs(want).max(
            initial=0
        ):
            return False
        if want.dtype.kind != "f" and np.count_nonzero(gaps) > TOLERANCE * want.size:
            return False
    return True


def take_turns(sides: list[Side]) -> dict[str, float]:
    """Each peer's median time, in its faster spelling."""
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for index in random.sample(range(len(sides)), len(sides)):
            time.sleep(SECONDS_TO_SETTLE if model_worker.THREADS > 1 else 0)
            sides[index].pipe.send(SECONDS_A_TURN)
            samples[index].append(statistics.median(sides[index].pipe.recv()))
    medians = map(statistics.median, samples)
    return measure.least([(side.peer, each) for side, each in zip(sides, medians, strict=True)])


def time_model(name: str, folder: Path, shapes: str) -> report.Row:
    torch.manual_seed(0)
    model = ops.load_model(folder)
    graph, weights = folder / model.origin.graph_name, folder / model.origin.records[0].file_name
    inputs = make_inputs(model, shapes)
    feeds = {name: each.numpy() for name, each in zip(model.input_names, inputs, strict=True)}
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(*inputs)
    digest = hashlib.sha256(graph.read_bytes() + weights.read_bytes() + shapes.encode())
    files = onnx_files(model, inputs, [graph, weights], ONNX_FILES / digest.hexdigest()[:16])

    with contextlib.ExitStack() as stack:
        started = [
            start_side(stack, "loaded", model_worker.in_torch, feeds, folder, False),
            start_side(stack, "eager", model_worker.in_torch, feeds, folder, True),
            *(
                start_side(stack, "paddle", model_worker.in_paddle, feeds, graph, weights, each)
                for each in (True, False)
            ),
            *(
                start_side(stack, "onnxruntime", model_worker.in_onnxruntime, feeds, each)
                for each in files
            ),
        ]
        sides = [side for side in started if side is not None]
        sides = [side for side in sides if is_equal(side.outputs, sides[0].outputs)]
        if missing := (OURS | PEERS).keys() - {side.peer for side in sides}:
            raise AssertionError(f"{name}: {sorted(missing)} failed, or gave other outputs")
        times = take_turns(sides)
    row = {"model": name, "shapes": shapes, "threads": model_worker.THREADS, "seconds": times}
    return row | {"operations": counter.get_total_flops()}


def peak_of_a_core() -> float:
    """In operations a second, on the instruction set that torch has chosen."""
    narrower = ["-mno-avx512f"] if ops.build_info()["instruction_set"] == "AVX2" else []
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        subprocess.run(["cc", "-O2", "-march=native", *narrower, source, "-o", program], check=True)
        return float(subprocess.check_output(program))


def table(rows: Sequence[report.Row]) -> str:
    columns = OURS | PEERS
    lines = [["Model", "Input", "Threads", *columns.values(), "Of the peak"]]
    for row in rows:
        times = [report.duration(row["seconds"][name]) for name in columns]
        share = row["operations"] / row["seconds"]["eager"] / row["threads"] / row["peak"]
        described = [row["model"], row["shapes"].split(",")[0], str(row["threads"])]
        lines.append([*described, *times, f"{share:.0%}"])
    return report.markdown(lines)


def summary(rows: Sequence[report.Row]) -> str:
    lines = [["Threads", "Peer", *OURS.values()]]
    for threads in sorted({row["threads"] for row in rows}):
        group = [row for row in rows if row["threads"] == threads]
        for peer, name in PEERS.items():
            cells = []
            for ours in OURS:
                worst = min(report.speedup([row], ours, peer) for row in group)
                cells.append(f"**{report.speedup(group, ours, peer):.2f}x**, at worst {worst:.2f}x")
            lines.append([str(threads), name, *cells])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_models", description=__doc__)
    parser.add_argument(
        "--model",
        nargs=3,
        action="append",
        required=True,
        metavar=("NAME", "FOLDER", "SHAPES"),
        help="an export with one weights file, and its input shapes, as in 1x3x48x320,1x2",
    )
    parser.add_argument("--out", type=Path, default=Path("results/whole-models.json"))
    args = parser.parse_args()
    rows: list[report.Row] = []
    peak = peak_of_a_core()
    for name, folder, shapes in args.model:
        rows.append(time_model(name, Path(folder), shapes) | {"peak": peak})
        print(
            name, {peer: report.duration(t) for peer, t in rows[-1]["seconds"].items()}, flush=True
        )
    setting = measure.setting() | {
        "paddle": importlib.metadata.version("paddlepaddle"),
        "onnxruntime": importlib.metadata.version("onnxruntime"),
    }
    report.write_run(args.out, setting, rows)
    print(table(rows), summary(rows), sep="\n\n")


if __name__ == "__main__":
    main()
