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
from .runners import Runner, check_equal, torch_runner, upstream_for

# The references of the larger cases would need many gigabytes.
LARGEST = 2**23


def time_both(case: Case, seconds: float) -> report.Row:
    tensors = case.tensors(torch.float32)
    kernel = torch_runner("ours", case.ours, tensors, case.grads, upstream_for(case, tensors))

    def without_kernels() -> Any:
        routes = {"route": no_library.route, "elementwise_route": no_library.elementwise_route}
        with mock.patch.multiple(native, **routes):
            return kernel.call()

    runners = [kernel, Runner("reference", without_kernels)]
    check_equal(case, runners)
    times = measure.best_times(runners, measure.cpu_clock, seconds)
    return {
        "operator": case.operator,
        "variant": case.variant,
        "shape": case.shape,
        "seconds": times,
    }


def table(rows: list[report.Row]) -> str:
    lines = [["Operator", "Cases", "Geometric mean", "Range"]]
    for operator, group in report.by_operator(rows).items():
        costs = [report.lead(row) for row in group]
        mean = f"{statistics.geometric_mean(costs):.1f}x"
        span = f"{min(costs):.1f}\N{EN DASH}{max(costs):.1f}x"
        lines.append([f"`{operator}`", str(len(costs)), mean, span])
    return report.markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.references", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="least time for each row")
    parser.add_argument("--out", type=Path, default=Path("results/references.json"))
    args = parser.parse_args()
    cases = [c for c in cpu_cases(torch.float32) if 256 < c.numel <= LARGEST and not c.compile_ours]
    rows = [time_both(case, args.seconds) for case in tqdm(cases, unit="row", disable=None)]
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(report.as_json(measure.setting(), rows))
    print(table(rows))


if __name__ == "__main__":
    main()
