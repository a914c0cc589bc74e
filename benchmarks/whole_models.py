"""Times whole exported models beside Paddle's predictor and onnxruntime.

Set OMP_NUM_THREADS first. Paddle's oneDNN takes torch's number of threads, and ignores its own.
"""

import argparse
import hashlib
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

import torch_paddle_ops as ops

from . import measure, report
from .__main__ import import_paddle
from .runners import Runner, each

PEERS = {"paddle": "Paddle", "onnxruntime": "onnxruntime"}
OURS = {"loaded": "As loaded", "eager": "Optimised", "compiled": "And compiled"}
TOLERANCE = 1e-3  # of an output's largest magnitude
ONNX_FILES = Path("results/onnx")
CONVERT = """import sys, onnxruntime, paddle2onnx
paddle2onnx.export(*sys.argv[1:], opset_version=16, verbose=False)
onnxruntime.InferenceSession(sys.argv[3])"""


def make_inputs(model: Any, shapes: str) -> list[Tensor]:
    """`shapes` is like 1x3x48x320, with commas between inputs.

    Integers are 1 in the first input, as for tokens, and 0 in the others, as for their types.
    """
    sizes = [[int(size) for size in shape.split("x")] for shape in shapes.split(",")]
    return [
        torch.rand(shape) * 2 - 1
        if declared.dtype.is_floating_point
        else torch.full(shape, position == 0, dtype=declared.dtype)
        for position, (declared, shape) in enumerate(zip(model.declared_inputs, sizes, strict=True))
    ]


def our_runners(model: Any, inputs: Sequence[Tensor]) -> list[Runner]:
    fast = ops.optimize_for_inference(model)
    spellings: dict[str, Any] = {
        "loaded": model,
        "eager": fast,
        "compiled": torch.compile(fast, options={"cpp_wrapper": True}),
    }

    def runner(name: str, module: Callable[..., Any]) -> Runner:
        return Runner(name, torch.inference_mode()(lambda: each(module(*inputs))))

    return [runner(name, module) for name, module in spellings.items()]


def paddle_runner(paddle: Any, graph: Path, weights: Path, feeds: dict[str, np.ndarray]) -> Runner:
    config = paddle.inference.Config(str(graph), str(weights))
    config.disable_glog_info()
    config.enable_mkldnn()
    config.switch_ir_optim(True)
    config.set_cpu_math_library_num_threads(torch.get_num_threads())
    predictor = paddle.inference.create_predictor(config)
    results = [predictor.get_output_handle(name) for name in predictor.get_output_names()]
    for name, array in feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(array)

    def call() -> list[np.ndarray]:
        predictor.run()
        return [result.copy_to_cpu() for result in results]

    return Runner("paddle", call)


def onnx_runner(file: Path, feeds: dict[str, np.ndarray]) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Its idle threads would spin through the next runner.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    return Runner("onnxruntime", lambda: session.run(None, feeds))


def onnx_files(
    model: Any, inputs: Sequence[Tensor], paths: Sequence[Path], kept: Path
) -> list[Path]:
    """torch's export of the loaded model, and Paddle2ONNX's file if that is valid.

    They take long to write, so they are kept for a run with another number of threads.
    """
    ours, theirs = kept / "torch.onnx", kept / "paddle.onnx"
    if not ours.exists():
        kept.mkdir(parents=True, exist_ok=True)
        # In a process of its own, since it aborts on a graph that it cannot convert.
        if subprocess.run([sys.executable, "-c", CONVERT, *paths, theirs]).returncode:
            theirs.unlink(missing_ok=True)
        torch.onnx.export(model, tuple(inputs), ours, input_names=model.input_names, verbose=False)
    return [ours, theirs] if theirs.exists() else [ours]


def check_equal(name: str, runners: Sequence[Runner]) -> None:
    """Near a tie, rounding may change an integer, such as a pixel's class."""
    expected = [np.asarray(output) for output in runners[0].call()]
    for runner in runners[1:]:
        for got, want in zip(map(np.asarray, runner.call()), expected, strict=True):
            gaps = np.abs(got.astype(np.float64) - want)
            if want.dtype.kind == "f":
                is_equal = gaps.max() <= TOLERANCE * np.abs(want).max()
            else:
                is_equal = np.count_nonzero(gaps) <= TOLERANCE * want.size
            if got.shape != want.shape or not is_equal:
                raise AssertionError(f"{name}: {runner.peer} differs by {gaps.max():.2g}")


def time_model(paddle: Any, name: str, folder: Path, shapes: str, seconds: float) -> report.Row:
    torch.compiler.reset()
    torch.manual_seed(0)
    model = ops.load_model(folder)
    graph, weights = folder / model.origin.graph_name, folder / model.origin.records[0].file_name
    inputs = make_inputs(model, shapes)
    feeds = {name: each.numpy() for name, each in zip(model.input_names, inputs, strict=True)}
    runners = [*our_runners(model, inputs), paddle_runner(paddle, graph, weights, feeds)]
    digest = hashlib.sha256(graph.read_bytes() + weights.read_bytes() + shapes.encode())
    files = onnx_files(model, inputs, [graph, weights], ONNX_FILES / digest.hexdigest()[:16])
    runners += [onnx_runner(file, feeds) for file in files]
    check_equal(name, runners)
    times = measure.best_times(runners, measure.cpu_clock, seconds)
    return {"model": name, "shapes": shapes, "threads": torch.get_num_threads(), "seconds": times}


def table(rows: Sequence[report.Row]) -> str:
    columns = OURS | PEERS
    lines = [["Model", "Input", "Threads", *columns.values()]]
    for row in rows:
        times = [report.duration(row["seconds"][name]) for name in columns]
        lines.append([row["model"], row["shapes"].split(",")[0], str(row["threads"]), *times])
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
    parser.add_argument("--seconds", type=float, default=5, help="to time each model for")
    parser.add_argument("--out", type=Path, default=Path("results/whole-models.json"))
    args = parser.parse_args()
    paddle = import_paddle()
    rows = []
    for name, folder, shapes in args.model:
        rows.append(time_model(paddle, name, Path(folder), shapes, args.seconds))
        print(
            name, {peer: report.duration(t) for peer, t in rows[-1]["seconds"].items()}, flush=True
        )
    setting = measure.setting() | {
        "paddle": paddle.__version__,
        "onnxruntime": onnxruntime.__version__,
    }
    report.write_run(args.out, setting, rows)
    print(table(rows), summary(rows), sep="\n\n")


if __name__ == "__main__":
    main()
