"""Writes the tables and the chart of the manual from the runs in benchmarks/figures."""

import json
import re
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from . import (
    detector_loss,
    models,
    ocr,
    references,
    report,
    sharded,
    sweep,
    thresholds,
    training,
    values,
)
from . import whole_models as whole
from .report import FORWARD, TRAINING, Row, lead, markdown

ROOT = Path(__file__).parent.parent
# Each page, and the file that holds the text around its tables.
PAGES = {
    ROOT / "README.md": ROOT / "README.md",
    ROOT / "docs/performance.md": ROOT / "docs/performance.md",
    ROOT / "docs/gpu.md": ROOT / "docs/gpu.md",
    ROOT / "docs/figures.md": ROOT / "benchmarks/figures_template.md",
}
PEERS = {"eager": "eager", "compile": "compile", "paddle": "Paddle"}
PAST_THE_CACHE = 2**23  # elements
FULL_NAMES = {"eager": "eager torch", "compile": "`torch.compile`", "paddle": "Paddle"}


def load(name: str) -> dict:
    return json.loads((ROOT / f"benchmarks/figures/{name}.json").read_text())


def large(run: str, which: str = "", dtype: str = "") -> list[Row]:
    """The rows of a run that time one operator on 10^6 elements or more."""
    return [
        row
        for row in load(run)["rows"]
        if row["numel"] >= report.LARGE
        and row["operator"] != "model"
        and which in ("", row["pass"])
        and dtype in ("", row["dtype"])
    ]


def mean_lead(rows: Sequence[Row]) -> float:
    return statistics.geometric_mean(map(lead, rows))


def name_of(row: Row) -> str:
    return f"`{row['operator']}`, {row['variant']}"


def ratios(row: Row, peers: Sequence[str]) -> list[str]:
    return [f"{report.ratio(row, p):.2f}" if p in row["seconds"] else "" for p in peers]


def headline() -> str:
    columns = [
        large("huge-pages", TRAINING, "float32"),
        large("huge-pages", FORWARD, "float32"),
        large("huge-pages", TRAINING, "bfloat16"),
        large("defaults", TRAINING, "float32"),
    ]
    header = ["Forward + backward", "Forward alone", "In bfloat16", "Default allocator"]
    lines = [["Operator", *header, "Share of a copy"]]
    past_the_cache = [row for row in large("reused", TRAINING) if row["numel"] >= PAST_THE_CACHE]
    groups = [report.by_operator(rows) for rows in columns]
    for name in groups[1]:
        share = report.speedup(report.by_operator(past_the_cache)[name], "ours", "copy")
        lines.append([f"`{name}`", *(f"{mean_lead(g[name]):.1f}x" for g in groups), f"{share:.0%}"])
    lines.append(["**All cases**", *(f"**{mean_lead(rows):.2f}x**" for rows in columns), ""])
    lines.append(
        ["Worst of these cases", *(f"{min(map(lead, rows)):.2f}x" for rows in columns), ""]
    )
    return markdown(lines)


def every_case() -> str:
    """A line for each case: its training step in float32 in full, and the lead in the rest."""
    others = [
        large("huge-pages", FORWARD, "float32"),
        large("huge-pages", TRAINING, "bfloat16"),
        large("huge-pages", FORWARD, "bfloat16"),
        large("defaults", TRAINING, "float32"),
    ]
    leads = [{report.title(row): f"{lead(row):.2f}" for row in rows} for rows in others]
    header = ["forward", "bfloat16", "bfloat16 forward", "default allocator"]
    lines = [["Case", "Shape", "Ours", *PEERS.values(), "copy", "copy, reused", *header]]
    reused = {report.title(row): row for row in large("reused", TRAINING)}
    steps = large("huge-pages", TRAINING, "float32")
    training = {report.title(row): row for row in steps}
    for row in others[0]:
        cells = [""] * 6
        if step := training.get(report.title(row)):
            cells = [report.duration(step["seconds"]["ours"]), *ratios(step, [*PEERS, "copy"])]
            cells += ratios(reused[report.title(row)], ["copy"])
        cells += [column.get(report.title(row), "") for column in leads]
        lines.append([name_of(row), str(tuple(row["shape"])), *cells])
    return markdown(lines)


def small() -> str:
    rows = [row for row in load("huge-pages")["rows"] if row["numel"] == 256]
    lines = [["Case", "Pass", "Ours", *PEERS.values()]]
    shown = {report.title(row): row for row in sorted(rows, key=lambda r: r["pass"] == TRAINING)}
    for row in shown.values():
        time = report.duration(row["seconds"]["ours"])
        lines.append([name_of(row), row["pass"], time, *ratios(row, list(PEERS))])
    return markdown(lines)


def model() -> str:
    lines = [["Batch", "Pass", "Ours, compiled", "Plain torch, eager", "Plain torch, compiled"]]
    for row in report.by_operator(load("huge-pages")["rows"])["model"]:
        time = report.duration(row["seconds"]["ours"])
        lines.append([str(row["shape"][0]), row["pass"], time, *ratios(row, ["eager", "compile"])])
    return markdown(lines)


def memory() -> str:
    in_torch = "ours / eager / compile"
    lines = [["Case", "Shape", f"Saved: {in_torch}", f"Peak: {in_torch} / Paddle"]]
    steps = large("huge-pages", TRAINING, "float32")
    for rows in report.by_operator(steps).values():
        row = max(rows, key=lambda row: row["numel"])
        sizes = [report.megabytes(row[key]) for key in ("kept", "peak")]
        lines.append([name_of(row), str(tuple(row["shape"])), *sizes])
    return markdown(lines)


def beside_each_peer(rows: Sequence[Row], also: Sequence[str] = (), with_copy: bool = False) -> str:
    """`also` names more fields of a row, which get a column each."""
    peers = report.peers_of(rows)
    if with_copy:
        peers.append("copy")
    header = ["Case", "Shape", *map(str.title, also)]
    lines = [[*header, "Ours", *(PEERS.get(peer, peer) for peer in peers)]]
    for row in rows:
        time = report.duration(row["seconds"]["ours"])
        case = [name_of(row), str(tuple(row["shape"])), *(row[field] for field in also)]
        lines.append([*case, time, *ratios(row, peers)])
    return markdown(lines)


def detection() -> str:
    return beside_each_peer(load("detection")["rows"])


def two_stage() -> str:
    return beside_each_peer(load("two-stage")["rows"], also=["pass"])


def sequences() -> str:
    return beside_each_peer(load("sequences")["rows"])


def across_ranks() -> str:
    return sharded.table(load("sharded")["rows"])


def without_kernels() -> str:
    return references.table(load("references")["rows"])


def loaded_models() -> str:
    return models.table(load("models")["rows"])


def whole_model_rows() -> list[Row]:
    return load("whole-models-1")["rows"] + load("whole-models-2")["rows"]


def whole_models() -> str:
    return whole.table(whole_model_rows())


def whole_models_summary() -> str:
    return whole.summary(whole_model_rows())


def ocr_summary() -> str:
    return ocr.summary(load("ocr")["rows"])


def detector_loss_table() -> str:
    return detector_loss.table(load("detector-loss")["rows"])


def training_steps() -> str:
    return training.table(load("training")["rows"])


def crf_loss_at_its_worst(benchmarked: Sequence[Row]) -> str:
    """The benchmark's cases have few tags, so its range alone would hide the sweep's worst call."""
    tags = [row["shape"][-1] for row in benchmarked]
    worst = min((r for r in load("sweep")["rows"] if r["title"].startswith("crf_loss")), key=lead)
    worst_tags = int(re.findall(r"(\d+)\)", worst["title"])[0])
    return (
        f" with {min(tags)} to {max(tags)} tags, "
        f"but **as low as {lead(worst):.2f}x with {worst_tags:,} tags**"
    )


def other_headlines() -> str:
    """For each operator outside the headline, the range of its leads and who its peers are."""
    lines = [["Operator", "Speedup", "Compared with"]]
    runs = ("detection", "two-stage", "sequences")
    groups = report.by_operator([row for run in runs for row in load(run)["rows"]])
    for name, rows in groups.items():
        span = f"{min(map(lead, rows)):.1f}\N{EN DASH}{max(map(lead, rows)):.1f}x"
        if name == "crf_loss":
            span += crf_loss_at_its_worst(rows)
        peers = [FULL_NAMES.get(peer, peer) for peer in report.peers_of(rows)]
        lines.append([f"`{name}`", span, ", ".join(peers) if peers[1:] else f"{peers[0]} only"])
    ours, _, in_torch, _ = load("sharded")["rows"]
    lines.append([ours["call"], f"{in_torch['seconds'] / ours['seconds']:.1f}x", in_torch["call"]])
    return markdown(lines)


def compile_thresholds() -> str:
    groups = report.by_operator(load("thresholds")["rows"])
    sizes = [f"2^{size.bit_length() - 1}" for size in thresholds.leads(groups["maxout"])]
    lines = [["Operator", *sizes, "Threshold"]]
    for name, rows in groups.items():
        least = thresholds.threshold(rows)
        choice = "never" if least is None else f"{least:,}"
        leads = [f"{ratio:.2f}" for ratio in thresholds.leads(rows).values()]
        lines.append([f"`{name}`", *leads, choice])
    return markdown(lines)


def cliffs() -> str:
    rows = load("sweep")["rows"]
    lines = [["Call", "Ours", "eager"]]
    lines += [
        [row["title"], report.duration(row["seconds"]["ours"]), f"{lead(row):.2f}"]
        for row in sorted(rows, key=sweep.headroom)
        if sweep.headroom(row) < 1
    ]
    return (
        f"Over {len(rows)} calls, the geometric mean of the speedups is {mean_lead(rows):.2f}. "
        f"{sum(lead(row) < 1 for row in rows)} calls are slower than eager torch, "
        f"and these {len(lines) - 1} are under those limits:\n\n{markdown(lines)}"
    )


def other_values() -> str:
    rows = load("values")["rows"]
    slow = [row for row in rows if values.slowdown(row) > values.LIMIT]
    return (
        f"Of {len(rows)} calls, these {len(slow)} take more than {values.LIMIT} times their usual "
        f"time on some kind of values:\n\n{values.table(slow)}"
    )


def gpu_rows(dtype: str) -> list[Row]:
    return [row for row in load("gpu")["rows"] if row["dtype"] == dtype]


def compiled_gpu_rows(dtype: str) -> list[Row]:
    """The cases that eager torch and torch.compile both ran, so that their means compare."""
    return [row for row in gpu_rows(dtype) if "compile" in row["seconds"]]


def gpu_headline() -> str:
    lines = [["Dtype", "Over eager torch", "Over `torch.compile`", "Share of a copy"]]
    for dtype in ("float32", "bfloat16"):
        rows = compiled_gpu_rows(dtype)
        cells = [
            f"**{report.speedup(rows, 'ours', peer):.2f}x**, "
            f"at worst {min(report.ratio(row, peer) for row in rows):.2f}x"
            for peer in ("eager", "compile")
        ]
        lines.append([dtype, *cells, f"{report.speedup(rows, 'ours', 'copy'):.0%}"])
    return markdown(lines)


def gpu_cases(dtype: str) -> str:
    rows = [row for group in report.by_operator(gpu_rows(dtype)).values() for row in group]
    return beside_each_peer(rows, with_copy=True)


def gpu_float32() -> str:
    return gpu_cases("float32")


def gpu_bfloat16() -> str:
    return gpu_cases("bfloat16")


def overview() -> str:
    """The README's one table, which repeats a few figures of the other summaries."""
    lines = [["What runs", "Compared with", "Speedup", "At worst"]]

    def add(what: str, peer: str, speedups: Sequence[float]) -> None:
        mean = statistics.geometric_mean(speedups)
        lines.append([what, peer, f"**{mean:.2f}x**", f"{min(speedups):.2f}x"])

    def one_thread(ours: str, peer: str) -> list[float]:
        return [report.speedup([row], ours, peer) for row in load("whole-models-1")["rows"]]

    add(
        "Losses and layers, on two CPU cores",
        "The fastest of eager torch, `torch.compile` and Paddle",
        [lead(row) for row in large("huge-pages", TRAINING, "float32")],
    )
    for peer in ("eager", "compile"):
        speedups = [report.ratio(row, peer) for row in compiled_gpu_rows("float32")]
        add("Operators, on an H100", FULL_NAMES[peer], speedups)
    add("Models as loaded, on one CPU core", "Paddle's predictor", one_thread("loaded", "paddle"))
    add("The same models, optimised", "Paddle's predictor", one_thread("eager", "paddle"))
    add("The same models, optimised", "onnxruntime", one_thread("eager", "onnxruntime"))
    pages = [
        row for row in load("ocr")["rows"] if row["threads"] == 1 and row["page"] != ocr.STREAM
    ]
    add("OCR of a page, on one CPU core", "RapidOCR on onnxruntime", list(map(lead, pages)))
    return markdown(lines)


def setting() -> str:
    return (
        "torch {torch} with {threads} threads and {instruction_set}, "
        "and Paddle {paddle} with {paddle_threads} threads."
    ).format(**load("huge-pages")["setting"])


BLOCKS: list[Callable[[], str]] = [
    overview,
    headline,
    setting,
    every_case,
    small,
    model,
    memory,
    detection,
    two_stage,
    sequences,
    across_ranks,
    other_headlines,
    compile_thresholds,
    cliffs,
    other_values,
    without_kernels,
    loaded_models,
    whole_models,
    whole_models_summary,
    ocr_summary,
    detector_loss_table,
    training_steps,
    gpu_headline,
    gpu_float32,
    gpu_bfloat16,
]


def filled(text: str) -> str:
    """A page with what stands between `<!-- name -->` and `<!-- end -->` written afresh."""
    blocks = {block.__name__: block for block in BLOCKS}
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{blocks[match[1]]()}\n<!-- end -->",
        text,
        flags=re.DOTALL,
    )


def main() -> None:
    for page, source in PAGES.items():
        page.write_text(filled(source.read_text()))
    report.chart(large("huge-pages"), ROOT / "docs/benchmark.png")


if __name__ == "__main__":
    main()
