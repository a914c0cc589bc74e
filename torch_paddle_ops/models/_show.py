"""Lists the graph of an exported model, for `python -m torch_paddle_ops show`."""

import pathlib
from collections import Counter
from collections.abc import Iterator, Sequence

from ..files._stream import BadFileError
from .assemble.cutting import MODULE_PREFIX, results_of_modules
from .assemble.names import Path
from .assemble.plan import Plan, draft_plan
from .calls.facts import declared_value
from .graph import Operation, Value, describe_dtype, describe_shape
from .read.export import open_export
from .translate.translator import Translator

_MAX_ROWS, _MAX_SHAPES = 48, 4


def describe_model(
    path: pathlib.Path, lists_operators: bool = False, is_nested: bool = False
) -> str:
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
    operators = list(_describe_operations(graph.operations, translator, indent="  "))
    lines += _describe_modules(draft_plan(translator, graph, None, is_nested))
    if lists_operators:
        lines += ["Operators:", *operators]
    else:
        lines.append(f"Operators: {len(operators)}, which --operators lists")
    if not is_nested and any(each.struct_name for each in graph.operations):
        lines.append("This graph records its blocks, which --nested shows.")
    counts = Counter(
        p for each, found in translator.problems.items() if _is_in_file(each) for p in found
    )
    if counts:
        lines += ["Missing:", *(f"  {count} x {each}" for each, count in sorted(counts.items()))]
    # A file's text must not be able to steer the terminal.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def _describe_modules(plan: Plan) -> list[str]:
    """The blocks and layers in the order of their calls, as deep as fits a short list."""
    results = results_of_modules(plan.calls, plan.find_regions(), plan.names)
    positions = {node: position for position, node in enumerate(plan.calls.nodes)}
    has_weights = {plan.names.of_layer[layer]: bool(layer.tensors) for layer in plan.layers}
    paths = [path for path, nodes in results.items() if nodes and has_weights.get(path, True)]
    # A list or a dict has no row, so it adds no depth.
    depths = {p: sum(p[:length] in results for length in range(1, len(p))) for p in paths}
    counts = Counter(depths.values())
    deepest = 0
    while counts[deepest + 1] and sum(counts[each] for each in range(deepest + 2)) <= _MAX_ROWS:
        deepest += 1

    def place(path: Path) -> list[int]:
        around = [path[:length] for length in range(1, len(path) + 1) if results.get(path[:length])]
        return [min(map(positions.__getitem__, results[each])) for each in around]

    rows = []
    for path in sorted((path for path in paths if depths[path] <= deepest), key=place):
        values = [declared_value(node) for node in results[path]]
        shapes = ", ".join(describe_shape(v.shape if v else None) for v in values[:_MAX_SHAPES])
        more = ", ..." if len(values) > _MAX_SHAPES else ""
        rows.append(f"{'  ' * (depths[path] + 1)}{MODULE_PREFIX}{'.'.join(path)}: {shapes}{more}")
    if len(rows) > _MAX_ROWS:
        half = _MAX_ROWS // 2
        rows[half:-half] = [f"  ... and {len(rows) - 2 * half} more"]
    return ["Blocks and layers:", *rows] if rows else []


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
