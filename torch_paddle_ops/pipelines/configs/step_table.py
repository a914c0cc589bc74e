"""The registry of one dialect's steps."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from .. import checks
from ..steps.sample import Step
from .config import Config
from .section import Section

StepReader = Callable[[Section, Config], list[Step]]
R = TypeVar("R", bound=StepReader)


class StepTable:
    """A reader gives our steps for one of the toolkit's. A key that it leaves is refused."""

    def __init__(self, toolkit: str) -> None:
        self.toolkit = toolkit
        self.readers: dict[str, StepReader] = {}
        self.skipped: list[str] = []

    def reads(self, name: str) -> Callable[[R], R]:
        def register(reader: R) -> R:
            self.readers[name] = reader
            return reader

        return register

    def skips(self, *names: str) -> None:
        """Steps that only training needs, or that move the channels first, as we always do."""
        self.skipped += names

    def read(self, entries: Iterable[tuple[str, Section]], config: Config) -> list[Step]:
        steps = []
        for name, settings in entries:
            if name in self.skipped:
                continue
            if name not in self.readers:
                raise lacking(config, name, self.readers)
            steps += self.readers[name](settings, config)
            settings.refuse_the_rest()
        return steps


def lacking(config: Config, name: object, known: Iterable[str]) -> ValueError:
    return ValueError(
        f"{config.name} has the step {name!r:.80}, which pipelines lack; "
        f"in its place they have {', '.join(known)}"
    )


def named_by_key(entries: list[Section]) -> list[tuple[str, Section]]:
    """Each entry has one key, which is the step's name."""
    for entry in entries:
        if len(entry.names()) != 1:
            raise ValueError(f"{entry.place()} should have one key, the name of a step")
    return [(name, entry.section(name)) for entry in entries for name in entry.names()]


def named_by_type(entries: list[Section]) -> list[tuple[str, Section]]:
    return [(entry.require("type", checks.text), entry) for entry in entries]
