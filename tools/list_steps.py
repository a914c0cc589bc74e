"""Writes docs/pipeline-steps.md from the pipelines' steps, decoders and dialects."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from torch_paddle_ops.pipelines.configs import DIALECTS
from torch_paddle_ops.pipelines.ocr import Reading
from torch_paddle_ops.pipelines.options import checks_of
from torch_paddle_ops.pipelines.pictures import Reader
from torch_paddle_ops.pipelines.steps.sample import Step
from torch_paddle_ops.pipelines.tasks.decoder import Decoder

PAGE = Path(__file__).parents[1] / "docs/pipeline-steps.md"
INTRODUCTION = """# The steps of a pipeline

A [pipeline](pipelines.md) reads its config into the steps below, and `print(pipeline)` shows which
it has. `tools/list_steps.py` writes this page.

## Steps and their options

An option has its value from the config unless you give one. Those for text and layouts have
PaddleX's names and meanings. A `size` is (height, width). A detector's `threshold`, its merge mode
and its unclip ratio may each be a mapping from classes or labels to values, with a `"default"`.
So may the `threshold` of a classifier with many labels.
"""
DIALECTS_INTRODUCTION = """
## What a config may hold

PaddleX's `inference.yml` may be in any of the first four dialects. Skipped steps are those that
only training needs, or that move the channels first, which a pipeline always does.
"""


def kinds_of(base: type) -> Iterator[type]:
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        yield from kinds_of(kind) if kind.__name__.startswith("_") else [kind]


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def page() -> str:
    lines = [INTRODUCTION, "| Step | What it does | Options |", "|---|---|---|"]
    steps, decoders = (sorted(kinds_of(base), key=repr) for base in (Step, Decoder))
    for kind in (Reader, *steps, *decoders, Reading):
        lines.append(f"| `{kind.__name__}` | {kind.__doc__} | {quoted(checks_of(kind))} |")
    lines += [DIALECTS_INTRODUCTION, "| Dialect | Steps | Skipped | Tasks |", "|---|---|---|---|"]
    for dialect in DIALECTS:
        table, tasks = dialect.STEPS, getattr(dialect, "DECODERS", ())
        cells = [quoted(table.readers), quoted(table.skipped), quoted(tasks) or "It has only one."]
        lines.append(f"| {table.toolkit} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
