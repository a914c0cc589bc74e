"""Times the working tree against an earlier commit, on this tree's cases.

Two builds cannot share a process, so each gets its own, and the two take turns.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import measure, report
from .cases import FAMILIES, Case
from .runners import Runner, torch_runner, upstream_for

ROOT = Path(__file__).parent.parent
# malloc then keeps freed memory. Page faults would otherwise drown a difference between kernels.
REUSED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
SECONDS_A_TURN = 0.02


def build_commit(commit: str) -> Path:
    """The folder of a build of that commit, which is kept for the next time."""
    revision = ["git", "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}"]
    full_hash = subprocess.check_output(revision, cwd=ROOT, text=True).strip()
    folder = ROOT / "build/commits" / f"{full_hash[:12]}-torch{torch.__version__}"
    if not (folder / "torch_paddle_ops/_built_for.txt").exists():
        print(f"Building {commit} in {folder}.")
        with (
            subprocess.Popen(
                ["git", "archive", full_hash], cwd=ROOT, stdout=subprocess.PIPE
            ) as git,
            tarfile.open(fileobj=git.stdout, mode="r|") as archive,
        ):
            archive.extractall(folder, filter="data")
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(build, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder


def cases_by_title(dtype: torch.dtype, sweep: bool) -> dict[str, Case]:
    cases = {}
    for family in FAMILIES:
        with contextlib.suppress(AttributeError):  # an earlier commit may lack the operator
            for case in family.sweep_cases(dtype) if sweep else family.cpu_cases(dtype):
                cases[case.title] = case
    return cases


def serve(args: argparse.Namespace) -> None:
    """Answers each title on its input with the seconds of a call, or null if it cannot run that."""
    dtype = getattr(torch, args.dtype)
    cases = cases_by_title(dtype, args.sweep)
    title, runner = None, None
    for line in sys.stdin:
        seconds = None
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            if line != title:
                case = cases[json.loads(line)]
                tensors = case.tensors(dtype)
                grads = 0 if args.forward else case.grads
                runner = torch_runner(
                    "ours", case.ours, tensors, grads, upstream_for(case, tensors)
                )
                title = line
            assert runner is not None
            seconds = take_turn(runner)
        print(json.dumps(seconds), flush=True)


def take_turn(runner: Runner) -> float:
    seconds = measure.cpu_clock(runner, int(SECONDS_A_TURN / measure.cpu_clock(runner, 1)) + 1)
    time.sleep(0.005)  # until this process's threads have stopped spinning
    return seconds


@contextlib.contextmanager
def start_server(package_folder: Path) -> Iterator[Any]:
    """Gives a function from a case's title to its seconds."""
    program = (
        "import sys; sys.path.insert(0, sys.argv.pop(1)); import torch_paddle_ops; "
        "del sys.path[0]; from benchmarks import compare; compare.serve(compare.parse_arguments())"
    )
    command = [sys.executable, "-c", program, str(package_folder), *sys.argv[1:]]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=REUSED_MEMORY | os.environ, **pipes) as server:

        def ask(title: str) -> float | None:
            assert server.stdin and server.stdout
            print(json.dumps(title), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield ask


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("words", nargs="*", help="run the cases whose title holds one of these")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--sweep", action="store_true", help="take the sweep's cases")
    parser.add_argument("--forward", action="store_true", help="leave the backward out")
    parser.add_argument("--turns", type=int, default=11)
    return parser.parse_intermixed_args()


def main() -> None:
    args = parse_arguments()
    titles = cases_by_title(getattr(torch, args.dtype), args.sweep)
    print(f"A ratio above 1 means that the working tree is faster than {args.commit}.")
    with start_server(build_commit(args.commit)) as earlier, start_server(ROOT) as current:
        for title in titles:
            is_wanted = not args.words or any(word in title for word in args.words)
            if not is_wanted or earlier(title) is None:
                continue
            turns = [(earlier(title), current(title)) for _ in range(args.turns)]
            ratio = statistics.median(before / now for before, now in turns)
            seconds = statistics.median(now for _, now in turns)
            print(f"{ratio:6.2f} {report.duration(seconds):>9}  {title}", flush=True)


if __name__ == "__main__":
    main()
