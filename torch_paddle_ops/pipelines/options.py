"""The settings that a user can give. Each is a field of the step or the task that reads it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .checks import Check, checked

T = TypeVar("T")


def option(check: Check[Any], default: Any = dataclasses.MISSING) -> Any:
    """A field of a frozen dataclass that a keyword of the same name replaces."""
    return dataclasses.field(default=default, metadata={"check": check})


def checks_of(owner: Any) -> dict[str, Check[Any]]:
    """By the names of the options."""
    fields = dataclasses.fields(owner)
    return {each.name: each.metadata["check"] for each in fields if "check" in each.metadata}


def names_of(owners: Iterable[Any]) -> set[str]:
    return {name for owner in owners for name in checks_of(owner)}


def refuse_unknown(
    options: Mapping[str, Any], known: set[str], taker: str = "this pipeline"
) -> None:
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"{taker} has no option {unknown[0]!r}; it has {', '.join(sorted(known))}")


def with_own_options(owner: T, options: Mapping[str, Any]) -> T:
    """A copy with those of the options that are its own. None leaves an option as it is."""
    changes = {
        name: checked(name, options[name], check)
        for name, check in checks_of(owner).items()
        if options.get(name) is not None
    }
    return dataclasses.replace(owner, **changes) if changes else owner  # type: ignore[type-var]
