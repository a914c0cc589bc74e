"""Times each kernel beside its eager reference, which is what runs without the kernels."""

import argparse
import statistics
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from tqdm import tqdm

from torch_paddle_ops._core import no_library
from torch_paddle_ops._core.extension import native

from . import measure, report
from .cases import Case, cpu_cases
from .runners import Runner, check_equal, each, torch_runner, upstream_for

# The references of the larger cases would need many gigabytes.
LARGEST = 2**23
# An export replaces these by loops. It takes seconds, so only the first case of each is exported.
EXPORTED = ("multiclass_nms", "matrix_nms", "viterbi_decode")


class Calling(torch.nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.function = case.ours

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def time_case(case: Case, exports: bool, seconds: float) -> report.Row:
    tensors = case.tensors(torch.float32)
    kernel = torch_runner("ours", case.ours, tensors, case.grads, upstream_for(case, tensors))

    def without_kernels() -> Any:
        with mock.patch.multiple(
            native, route=no_library.route, elementwise_route=no_library.elementwise_route
        ):
            return kernel.call()

    runners = [kernel, Runner("reference", without_kernels)]
    if exports:
        program = torch.export.export(Calling(case), tuple(tensors)).module()
        runners.append(Runner("exported", lambda: each(program(*tensors))))
    check_equal(case, runners)
    times = measure.best_times(runners, measure.cpu_clock, seconds)
    return {
        "operator": case.operator,
        "variant": case.variant,
        "shape": case.shape,
        "seconds": times,
    }


def table(rows: list[report.Row]) -> str:
    lines = [["Operator", "Cases", "Geometric mean", "Range", "First case: eager, and exported"]]
    for operator, group in report.by_operator(rows).items():
        costs = [report.ratio(row, "reference") for row in group]
        mean = f"{statistics.geometric_mean(costs):.1f}x"
        span = f"{min(costs):.1f}\N{EN DASH}{max(costs):.1f}x"
        first = ""
        if "exported" in group[0]["seconds"]:
            first = f"{costs[0]:.1f}x, {report.ratio(group[0], 'exported'):.1f}x"
        lines.append([f"`{operator}`", str(len(costs)), mean, span if costs[1:] else "", first])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.references", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="least time for each row")
    parser.add_argument("--out", type=Path, default=Path("results/references.json"))
    args = parser.parse_args()
    cases = [c for c in cpu_cases(torch.float32) if 256 < c.numel <= LARGEST and not c.compile_ours]
    rows: list[report.Row] = []
    for case in tqdm(cases, unit="row", disable=None):
        exports = case.operator in EXPORTED and case.operator not in report.by_operator(rows)
        rows.append(time_case(case, exports, args.seconds))
    report.write_run(args.out, measure.setting(), rows)
    print(table(rows))


if __name__ == "__main__":
    main()
