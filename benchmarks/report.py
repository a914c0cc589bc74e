"""Tables and a chart from the benchmark's rows. Every ratio is a peer's time over ours."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]
YARDSTICKS = ("ours", "copy")
LARGE = 10**6
TRAINING, FORWARD = "forward + backward", "forward"


def write_run(path: Path, setting: dict[str, Any], rows: Sequence[Row]) -> None:
    """As JSON, with a line for each row."""
    lines = ",\n".join(map(json.dumps, rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"setting": {json.dumps(setting)}, "rows": [\n{lines}\n]}}\n')


def ratio(row: Row, peer: str) -> float:
    return row["seconds"][peer] / row["seconds"]["ours"]


def speedup(rows: Sequence[Row], ours: str, peer: str) -> float:
    """The geometric mean, for rows that time several of our spellings."""
    return statistics.geometric_mean(row["seconds"][peer] / row["seconds"][ours] for row in rows)


def peers_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(p for row in rows for p in row["seconds"] if p not in YARDSTICKS))


def lead(row: Row) -> float:
    return min(ratio(row, peer) for peer in peers_of([row]))


def by_operator(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row["operator"], []).append(row)
    return groups


def title(row: Row) -> str:
    return f"{row['operator']}, {row['variant']} {tuple(row['shape'])}"


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.999e-3 else f"{seconds * 1e3:.3g} ms"


def megabytes(sizes: dict[str, float]) -> str:
    return " / ".join(f"{size / 1e6:.1f}" for size in sizes.values())


def table(rows: Sequence[Row]) -> str:
    peers = peers_of(rows)
    header = ["case", "ours", "GB/s", *peers, "copy"]
    memory = [key for key in ("kept", "peak") if any(key in row for row in rows)]
    lines = [[*header, *(f"{key} MB" for key in memory)]]
    for row in rows:
        ours = row["seconds"]["ours"]
        cells = [title(row), duration(ours), f"{row['bytes'] / ours / 1e9:.0f}"]
        cells += [f"{ratio(row, p):.2f}" if p in row["seconds"] else "" for p in [*peers, "copy"]]
        lines.append(cells + [megabytes(row.get(key, {})) for key in memory])
    return markdown(lines, padded=True)


def markdown(lines: Sequence[Sequence[str]], padded: bool = False) -> str:
    """The first line is the header."""
    widths = [max(map(len, column)) * padded for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * max(width, 3) for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def summary(rows: Sequence[Row]) -> str:
    sections = [
        "Ratios are a peer's time over ours. Memory is for ours / eager / compile / Paddle: "
        "kept for backward beyond the inputs, and the peak beyond inputs and results."
    ]
    for key in dict.fromkeys((row["dtype"], row["pass"]) for row in rows):
        group = [row for row in rows if (row["dtype"], row["pass"]) == key]
        sections += [f"## {key[0]}, {key[1]}", table(group)]
        if leads := [lead(row) for row in group if row["numel"] >= LARGE and peers_of([row])]:
            sections.append(
                f"Over the fastest peer, from 10^6 elements up: geometric mean "
                f"{statistics.geometric_mean(leads):.2f}, lowest {min(leads):.2f}."
            )
    return "\n\n".join(sections) + "\n"


def chart(rows: Sequence[Row], path: Path) -> None:
    """The large cases of the first dtype, each with its backward if it has one."""
    large = [row for row in rows if row["numel"] >= LARGE] or rows
    firsts: dict[str, Row] = {}
    for row in large:
        firsts.setdefault(title(row), row)
    shown = list(firsts.values())
    figure, axes = plt.subplots(figsize=(10, 1.5 + 0.24 * len(shown)), layout="constrained")
    for peer, marker in zip(peers_of(shown), "osD^v", strict=False):
        points = [(ratio(row, peer), i) for i, row in enumerate(shown) if peer in row["seconds"]]
        axes.plot(*zip(*points, strict=True), marker, label=peer)
    axes.axvline(1, color="black")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(shown)), [title(row) for row in shown], fontsize=8)
    axes.set_ylim(len(shown), -1)
    axes.set_xlabel(f"A peer's time over ours, {shown[0]['dtype']}, {shown[0]['pass']}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)
