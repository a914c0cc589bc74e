"""Breaks long lines of generated source, in a form that ruff and black leave as it is."""

import ast

WIDTH = 88
INDENT = "    "


def wrapped(start: str, expression: str, depth: int) -> list[str]:
    """The lines of `start` followed by `expression`, at `depth` levels of indentation."""
    line = f"{INDENT * depth}{start}{expression}"
    if len(line) <= WIDTH:
        return [line]
    if ", " in start and len(f"{INDENT * depth}{start}{expression.partition('(')[0]}(") > WIDTH:
        targets = [
            f"{INDENT * (depth + 1)}{each}," for each in start.removesuffix(" = ").split(", ")
        ]
        return [f"{INDENT * depth}(", *targets, *wrapped(") = ", expression, depth)]
    tree = ast.parse(expression, mode="eval").body
    if isinstance(tree, ast.BinOp) and len(INDENT * (depth + 1) + expression) <= WIDTH:
        return [
            f"{INDENT * depth}{start}(",
            INDENT * (depth + 1) + expression,
            f"{INDENT * depth})",
        ]
    return _lines(expression, tree, start, "", depth)


def signature_lines(method: str, parameters: list[str], result: str) -> list[str]:
    parameters = ["self", *parameters]
    line = f"{INDENT}def {method}({', '.join(parameters)}) -> {result}:"
    if len(line) <= WIDTH:
        return [line]
    items = [f"{INDENT * 2}{each}," for each in parameters]
    return [f"{INDENT}def {method}(", *items, f"{INDENT}) -> {result}:"]


def _lines(source: str, tree: ast.expr, start: str, end: str, depth: int) -> list[str]:
    """What does not fit gets a line for each item in its brackets."""
    margin = INDENT * depth
    line = f"{margin}{start}{_text(source, tree)}{end}"
    opening, items, closing = _brackets(source, tree)
    if len(line) <= WIDTH or not items:
        return [line]
    lines = [f"{margin}{start}{opening}"]
    for label, item in items:
        lines += _lines(source, item, label, ",", depth + 1)
    return [*lines, f"{margin}{closing}{end}"]


def _brackets(source: str, tree: ast.expr) -> tuple[str, list[tuple[str, ast.expr]], str]:
    """The text up to the last opening bracket, each item with its label, and the closing one."""
    match tree:
        case ast.Call(func, args, keywords):
            items = [("", each) for each in args]
            items += [(f"{each.arg}=" if each.arg else "**", each.value) for each in keywords]
            return f"{_text(source, func)}(", items, ")"
        case ast.List(elements):
            return "[", [("", each) for each in elements], "]"
        case ast.Tuple(elements):
            return "(", [("", each) for each in elements], ")"
        case ast.Dict(keys, values):
            labels = [f"{_text(source, key)}: " for key in keys if key]
            return "{", list(zip(labels, values, strict=True)), "}"
    return "", [], ""


def _text(source: str, tree: ast.expr) -> str:
    return source[tree.col_offset : tree.end_col_offset]  # the source is one line of ASCII
