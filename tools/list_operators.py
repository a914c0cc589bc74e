"""Writes docs/model-operators.md from the registry of load_model's translations."""

from collections import defaultdict
from pathlib import Path

from torch_paddle_ops.models import operators  # noqa: F401 (fills the registry)
from torch_paddle_ops.models.registry import OPERATORS, Operator

PAGE = Path(__file__).parents[1] / "docs/model-operators.md"
INTRODUCTION = """# The operators of an exported model

[`load_model`](models.md) translates these {count} operators. A name is Paddle 3's.
Names in brackets are those of the older `.pdmodel` format, where they differ. The in-place form of
an operator, whose name ends in `_`, works too. `tools/list_operators.py` writes this page.

It also runs `while` and `if` (`conditional_block`, `select_input`).
"""


def entry(operator: Operator) -> str:
    new = ", ".join(f"`{name}`" for name in operator.new_names)
    old_names = [old.name for old in operator.old_forms if old.name not in operator.new_names]
    old = ", ".join(f"`{name}`" for name in old_names)
    return f"{new} ({old})".strip() if old else new


def page() -> str:
    by_module = defaultdict(list)
    for operator in OPERATORS.values():
        by_module[operator.translation.__module__].append(entry(operator))
    lines = [INTRODUCTION.format(count=len(OPERATORS)), "| Subject | Operators |", "|---|---|"]
    for module, entries in sorted(by_module.items()):
        subject = module.rpartition(".")[2].replace("_", " ").capitalize()
        lines.append(f"| {subject} | {'; '.join(sorted(entries))} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
