"""Lists the graph of an exported model, for `python -m torch_paddle_ops show`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files._stream import BadFileError
from .graph import Operation, Value, describe_dtype, describe_shape
from .read.export import open_export
from .translate.translator import Translator


def describe_model(path: Path) -> str:
    """It needs no weights, and works on a graph that we cannot run."""
    try:
        with open_export(path) as export:
            graph, _ = export.read_graph()
    except BadFileError as error:
        raise ValueError(f"show: {error.file_name} {error}") from None
    translator = Translator(graph)

    lines = ["Inputs:"]
    for value in graph.inputs:
        mark = "  MISSING: ragged (LoD) inputs" if value.is_ragged else ""
        lines.append(f"  {_describe(value.name, value)}{mark}")
    lines += ["Outputs:", *(f"  {_describe(name, value)}" for name, value in graph.outputs)]
    lines += ["Operators:", *_describe_operations(graph.operations, translator, indent="  ")]
    counts = Counter(
        p for each, found in translator.problems.items() if _is_in_file(each) for p in found
    )
    if counts:
        lines += ["Missing:", *(f"  {count} x {each}" for each, count in sorted(counts.items()))]
    # A file's text must not be able to steer the terminal.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def _describe(name: str, value: Value) -> str:
    kind = "array of " if value.is_array else ""
    return f"{name}: {kind}{describe_dtype(value.dtype)} {describe_shape(value.shape)}"


def _is_in_file(operation: Operation) -> bool:
    """A reader adds an operation for each variable that nothing has written."""
    return operation.type not in ("parameter", "variable")


def _describe_operations(
    operations: Sequence[Operation], translator: Translator, indent: str
) -> Iterator[str]:
    for operation in filter(_is_in_file, operations):
        found = translator.problems.get(operation)
        values = operation.values_made()
        # Many operators have further results that only Paddle's own backward reads.
        values = [value for value in values if found or not translator.is_lacking(value)]
        results = ", ".join(_describe(value.name, value) for value in values)
        operands = ", ".join(value.name for value in operation.operands())
        mark = f"  MISSING: {'; '.join(found)}" if found else ""
        yield f"{indent}{results} = {operation.type}({operands}){mark}"
        for block in (each for each in operation.blocks if each.operations):
            yield f"{indent}  block:"
            yield from _describe_operations(block.operations, translator, f"{indent}    ")
