"""Times each operator beside eager torch, torch.compile, Paddle and a copy of the same bytes."""

import argparse
import importlib
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from . import measure, report
from .cases import GROUPS, Case, cpu_cases, cuda_cases
from .measure import least
from .runners import Runner, check_equal, copy_runner, runners_for


def import_paddle() -> Any:
    # Paddle has its own OpenMP runtime, whose idle threads would spin through the next runner.
    os.environ["KMP_BLOCKTIME"] = "1"
    paddle = importlib.import_module("paddle")
    paddle.base.core.set_num_threads(torch.get_num_threads())  # its default is one
    return paddle


def extra_peak(runner: Runner, paddle: Any, device: str) -> int:
    results = sum(t.numel() * t.element_size() for t in runner.call())
    if runner.peer != "paddle":
        return max(0, measure.peak_bytes(runner.call, device) - results)
    core = paddle.base.core
    before = core.host_memory_stat_current_value("Allocated", 0)
    core.host_memory_stat_reset_peak_value("Allocated", 0)
    runner.call()
    return max(0, core.host_memory_stat_peak_value("Allocated", 0) - before - int(results))


def run_case(
    case: Case, dtype: str, backward: bool, paddle: Any, args: argparse.Namespace
) -> report.Row:
    element = getattr(torch, dtype)
    tensors = case.tensors(element, args.device)
    clock = measure.cuda_clock() if args.device == "cuda" else measure.cpu_clock
    runners = runners_for(case, tensors, case.grads * backward, paddle, not args.no_compile)
    check_equal(case, runners)
    size = int(sum(case.traffic[: 1 + backward]) * case.numel * element.itemsize)
    timed = [*runners, copy_runner(size, args.device)]
    row = {
        "operator": case.operator,
        "variant": case.variant,
        "shape": case.shape,
        "numel": case.numel,
        "dtype": dtype,
        "pass": report.TRAINING if backward else report.FORWARD,
        "bytes": size,
        "seconds": measure.best_times(timed, clock, args.seconds),
    }
    if backward and not args.no_memory:
        in_torch = [runner for runner in runners if runner.peer != "paddle"]
        row["kept"] = least([(r.peer, measure.kept_bytes(r, tensors)) for r in in_torch])
        row["peak"] = least([(r.peer, extra_peak(r, paddle, args.device)) for r in runners])
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("operator", nargs="*", help="the operators to run; by default all")
    parser.add_argument("--group", choices=GROUPS, help="one group of the CPU's cases")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--training-only", action="store_true", help="skip forward alone")
    parser.add_argument("--no-paddle", action="store_true", help="leave Paddle out")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--no-memory", action="store_true", help="measure time alone")
    parser.add_argument("--rehearse", action="store_true", help="the GPU's cases, but small")
    parser.add_argument("--seconds", type=float, default=0.6, help="least time for each row")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="file stem")
    args = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"  # the profiler would write over the progress bar

    on_gpu = args.device == "cuda"
    gpu_cases = on_gpu or args.rehearse
    if gpu_cases:
        # With no memory, every case has its smallest batch.
        memory = 0 if args.rehearse else measure.cuda_memory_for_cases()
        cases_of = partial(cuda_cases, memory=memory)
    else:
        cases_of = partial(cpu_cases, group=args.group)
    cases = [(case, dtype) for dtype in args.dtype for case in cases_of(getattr(torch, dtype))]
    known = list(dict.fromkeys(case.operator for case, _ in cases))
    if unknown := set(args.operator) - set(known):
        parser.error(f"no benchmark for {', '.join(unknown)}; choose from {', '.join(known)}")
    jobs = [
        (case, dtype, backward)
        for name in args.operator or known
        for case, dtype in cases
        if case.operator == name
        for backward in ([True] * (case.grads > 0) + [False])[: 1 if args.training_only else 2]
    ]
    paddle = None if args.no_paddle or gpu_cases else import_paddle()

    setting = measure.setting()
    if paddle:
        setting |= {"paddle": paddle.__version__, "paddle_threads": setting["threads"]}
    setting["device"] = torch.cuda.get_device_name() if on_gpu else "cpu"
    rows, failures = [], []
    for case, dtype, backward in (progress := tqdm(jobs, unit="row")):
        label = f"{case.title} {dtype}"
        progress.set_description(label)
        try:
            rows.append(run_case(case, dtype, backward, paddle, args))
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{label}: {error}")
            progress.write(failures[-1])
            continue
        # After every row, so that a run that is cut short leaves what it has.
        report.write_run(args.out.with_suffix(".json"), setting, rows)
        args.out.with_suffix(".md").write_text(report.summary(rows))

    if rows:
        report.chart(rows, args.out.with_suffix(".png"))
        print(report.summary(rows))
        print(f"{setting}\nWrote {args.out}.json, .md and .png")
    if failures:
        raise SystemExit("These rows failed:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
