"""Measures load_model: the time and memory of loading, and a call beside hand-written torch."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import torch_paddle_ops as ops

from . import measure, report
from .__main__ import import_paddle
from .runners import Runner

PEAK_OF_LOADING = """
import re, sys, torch_paddle_ops as ops
def kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kilobytes("VmRSS")
ops.load_model(sys.argv[1])
print(1024 * (kilobytes("VmHWM") - before))"""


def export_chain(paddle: Any, layers: int, width: int, folder: Path) -> None:
    """Each layer is four operators: a product, its bias, an activation and a residual sum."""
    paddle.enable_static()
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        x = first = paddle.static.data("x", [-1, width])
        for _ in range(layers):
            x = x + paddle.nn.functional.relu(paddle.nn.Linear(width, width)(x))
        executor = paddle.static.Executor()
        executor.run(startup)
        paddle.static.save_inference_model(str(folder / "inference"), [first], [x], executor)
    paddle.disable_static()


def time_loading(paddle: Any, operators: int, folder: Path) -> report.Row:
    export_chain(paddle, operators // 4, 8, folder)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        ops.load_model(folder)
        times.append(time.perf_counter() - start)
    return {"case": f"Loading {operators:,} operators", "figure": report.duration(sorted(times)[1])}


def peak_of_loading(paddle: Any, folder: Path) -> report.Row:
    export_chain(paddle, 8, 4096, folder)
    size = (folder / "inference.pdiparams").stat().st_size
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK_OF_LOADING, folder]))
    case = f"Peak memory while loading {size / 1e6:.0f} MB of weights"
    return {"case": case, "figure": f"{peak / size:.2f} times the weights"}


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        residual += self.downsample(x) if self.downsample else x
        return residual.relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(ResidualBlock(inputs, width, stride), ResidualBlock(width, width, 1))
            for inputs, width, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(width, width) for _ in range(4)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.self_attn = Attention(width, heads)
        self.linear1, self.linear2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1(x + self.self_attn(x))
        return self.norm2(x + self.linear2(self.linear1(x).relu_()))


def transformer(library: Any, layer: Callable[..., Any]) -> Any:
    return library.Sequential(*(layer(256, 4, 1024) for _ in range(4)))


def time_call(
    paddle: Any, name: str, original: Any, by_hand: nn.Module, shape: tuple[int, ...], folder: Path
) -> report.Row:
    original.eval()
    spec = paddle.static.InputSpec([None, *shape[1:]])
    paddle.jit.save(original, str(folder / "inference"), [spec])
    state = {key: torch.tensor(value.numpy()) for key, value in original.state_dict().items()}
    ops.set_state_dict(by_hand.eval(), state)
    loaded, x = ops.load_model(folder), torch.randn(shape)
    with torch.inference_mode():
        torch.testing.assert_close(loaded(x), by_hand(x), rtol=1e-3, atol=1e-3)
        runners = [Runner("ours", lambda: loaded(x)), Runner("by hand", lambda: by_hand(x))]
        seconds = measure.best_times(runners, measure.cpu_clock, seconds=10)
    share = seconds["ours"] / seconds["by hand"]
    figure = f"{report.duration(seconds['ours'])}, or {share:.2f} times hand-written torch's time"
    return {"case": f"A call of {name} on {shape}", "figure": figure}


def table(rows: list[report.Row]) -> str:
    return report.markdown([["Case", "Figure"], *([row["case"], row["figure"]] for row in rows)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/models.json"))
    args = parser.parse_args()
    paddle = import_paddle()
    networks = [
        ("ResNet-18", paddle.vision.models.resnet18(), ResNet18(), (1, 3, 224, 224)),
        (
            "a 4-layer transformer",
            transformer(paddle.nn, paddle.nn.TransformerEncoderLayer),
            transformer(nn, EncoderLayer),
            (4, 128, 256),
        ),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [time_call(paddle, *network, folder) for network in networks]
        rows += [time_loading(paddle, operators, folder) for operators in (1000, 5000, 20_000)]
        rows.append(peak_of_loading(paddle, folder))
    report.write_run(args.out, measure.setting(), rows)
    print(table(rows))


if __name__ == "__main__":
    main()
