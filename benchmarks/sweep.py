"""Times a few hundred ordinary calls beside eager torch, and prints the worst."""

import argparse
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from tqdm import tqdm

from . import measure, report
from .cases import Case, sweep_cases
from .runners import check_equal, runners_for

OTHER_DTYPES = (torch.bfloat16, torch.float64, torch.float16)
LARGE = 10**5


@dataclass
class Call:
    case: Case
    dtype: torch.dtype
    backward: bool

    @property
    def title(self) -> str:
        name = str(self.dtype).removeprefix("torch.")
        return f"{self.case.title} {name}, {'training' if self.backward else 'forward'}"

    @property
    def floor(self) -> float:
        """The least share of eager's speed that is not a cliff."""
        return 0.9 if self.case.numel >= LARGE else 0.5

    def time(self, seconds: float) -> report.Row:
        tensors = self.case.tensors(self.dtype)
        runners = runners_for(self.case, tensors, self.case.grads * self.backward, None, False)
        if self.dtype.itemsize > 2:  # in half types, the long sums of eager torch overflow
            check_equal(self.case, runners)
        times = measure.best_times(runners, measure.cpu_clock, seconds)
        return {"title": self.title, "floor": self.floor, "seconds": times}


def calls() -> Iterator[Call]:
    """Each case in float32, and in one other dtype by turns."""
    dtypes = (torch.float32, *OTHER_DTYPES)
    turns = itertools.cycle(range(1, len(dtypes)))
    for cases in zip(*map(sweep_cases, dtypes), strict=True):
        for i in (0, next(turns)):
            for backward in [False] + [True] * (cases[i].grads > 0):
                yield Call(cases[i], dtypes[i], backward)


def headroom(row: report.Row) -> float:
    return report.lead(row) / row["floor"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("word", nargs="*", help="what a call's title must contain")
    parser.add_argument("--seconds", type=float, default=0.15, help="least time for each call")
    parser.add_argument("--worst", type=int, default=20, help="how many calls to print")
    parser.add_argument("--out", type=Path, default=Path("results/sweep.json"))
    args = parser.parse_args()
    chosen = [call for call in calls() if all(word in call.title for word in args.word)]
    if not chosen:
        parser.error(f"no call's title contains {' and '.join(args.word)}")

    rows = []
    for call in tqdm(chosen, unit="call", disable=None):
        row = call.time(args.seconds)
        # A short timing is too noisy to decide a close call.
        rows.append(row if headroom(row) > 1.1 else call.time(5 * args.seconds))
    report.write_run(args.out, measure.setting(), rows)

    print("Eager's time over ours, and our time:")
    for row in sorted(rows, key=headroom)[: args.worst]:
        time, mark = report.duration(row["seconds"]["ours"]), "cliff" * (headroom(row) < 1)
        print(f"{report.lead(row):5.2f} {time:>8} {mark:5} {row['title']}")
    mean = statistics.geometric_mean(map(report.lead, rows))
    cliffs = sum(headroom(row) < 1 for row in rows)
    print(f"{len(rows)} calls, geometric mean {mean:.2f}; {cliffs} cliffs.")


if __name__ == "__main__":
    main()
