"""The table of the Paddle operators that we can translate."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Translation = TypeVar("Translation", bound=Callable[..., Any])


class Old:
    """How ProgramDesc, the format before Paddle 3, writes an operator.

    A parameter of the translation comes from the input slot of the same name, apart from case and
    underscores, or else from the attribute of that name. Only the exceptions are listed here.

    Args:
        name: The operator's type.
        outputs: The slot of each result.
        defaults: For parameters whose attribute an old file lacks, where the default has changed.
        ignores: Attributes and input slots that have no effect on the results.
        adjust: Changes the arguments in place, for what no table can say. It also gets the version
            of Paddle that wrote the file, such as 2004002, or 0 if that is unknown.
        sources: For a parameter, its input slot or attribute. Of several, the first present wins.
    """

    def __init__(
        self,
        name: str,
        /,
        *,
        outputs: Sequence[str] = ("Out",),
        defaults: Mapping[str, Any] | None = None,
        ignores: Sequence[str] = (),
        adjust: Callable[[dict[str, Any], int], None] | None = None,
        **sources: str | Sequence[str],
    ) -> None:
        self.name = name
        self.outputs = outputs
        self.defaults = defaults or {}
        self.ignores = ignores
        self.adjust = adjust
        self.sources = {
            parameter: [source] if isinstance(source, str) else list(source)
            for parameter, source in sources.items()
        }


@dataclass
class Operator:
    name: str
    translation: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    new_names: list[str]  # in Paddle 3
    old_forms: list[Old]
    ignores: Sequence[str]
    may_give_scalar: bool
    operands: list[str] = field(init=False)

    def __post_init__(self) -> None:
        parameters = self.parameters.values()
        self.operands = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]


OPERATORS: dict[str, Operator] = {}
BY_NEW_NAME: dict[str, Operator] = {}
BY_OLD_NAME: dict[str, tuple[Operator, Old]] = {}


def translates(
    *forms: str | Old, ignores: Sequence[str] = (), may_give_scalar: bool = False
) -> Callable[[Translation], Translation]:
    """Registers a function as the translation of an operator.

    Its positional parameters are Paddle 3's operands, in order, and its keyword-only parameters
    are the attributes. translate/arguments.py lists the annotations that they may have. It returns
    its result, or a tuple of the first few.

    Args:
        forms: Each name that Paddle 3 has for it, and each form that it has in a ProgramDesc.
        ignores: Attributes that have no effect on the results. Any other is refused.
        may_give_scalar: Whether a result can be 0-d where old versions of Paddle gave shape (1,).
    """

    def register(translation: Translation) -> Translation:
        new_names = [form for form in forms if isinstance(form, str)]
        old_forms = [form for form in forms if isinstance(form, Old)]
        name = new_names[0] if new_names else f"old {old_forms[0].name}"
        parameters = inspect.signature(translation).parameters
        operator = Operator(
            name, translation, parameters, new_names, old_forms, ignores, may_give_scalar
        )
        _add(OPERATORS, name, operator)
        for new_name in new_names:
            _add(BY_NEW_NAME, new_name, operator)
        for old in old_forms:
            _add(BY_OLD_NAME, old.name, (operator, old))
        return translation

    return register


FOLDINGS: dict[str, Callable[..., Any]] = {}


def folds(name: str) -> Callable[[Translation], Translation]:
    """Registers a second translation of the operator `name`, for operands that are Numbers.

    It keeps shapes and counters in Python. It is tried first, if each parameter that it annotates
    as Numbers gets some. It may leave out parameters, and may return None to decline.
    """

    def register(folding: Translation) -> Translation:
        _add(FOLDINGS, name, folding)
        return folding

    return register


def _add(table: dict[str, Any], name: str, entry: Any) -> None:
    if name in table:
        raise ValueError(f"the operator {name} is registered twice")
    table[name] = entry
