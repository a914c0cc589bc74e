"""A rule looks at one call at a time, and either rewrites it or says why it does not.

docs/contributing/adding-a-rewrite-rule.md shows how to write one.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from torch import fx

from ..calls.facts import facts
from .rewrite import Rewrite

_log = logging.getLogger("torch_paddle_ops.optimize")


@dataclass(frozen=True)
class Declined:
    """What a rule returns if it has changed nothing."""

    reason: str


Attempt = Callable[[Rewrite, fx.Node], Declined | None]


@dataclass(frozen=True)
class Rule:
    attempt: Attempt
    starts_at: Callable[[fx.Node], bool]
    repeats: bool
    from_the_end: bool

    def __call__(self, rewrite: Rewrite) -> None:
        nodes = rewrite.nodes()
        for node in reversed(nodes) if self.from_the_end else nodes:
            # A call with no users has been replaced since the list was made.
            while node.users and self.starts_at(node):
                declined = self.attempt(rewrite, node)
                outcome = f"declined, since {declined.reason}" if declined else "applied"
                _log.debug("%s at %s: %s", self.attempt.__name__, _where(node), outcome)
                if declined or not self.repeats:
                    break


def rule(
    starts_at: Callable[[fx.Node], bool], *, repeats: bool = False, from_the_end: bool = False
) -> Callable[[Attempt], Rule]:
    """Makes a rule of a function, and gives it the function's name.

    Args:
        starts_at: Picks the calls to try it on. It passes over the others without a word.
        repeats: Whether to try it again on the same call, until it declines.
        from_the_end: Whether to try the last call first.
    """
    return lambda attempt: Rule(attempt, starts_at, repeats, from_the_end)


def _where(node: fx.Node) -> str:
    """By the name that `show` gives the result of the file's operator."""
    operation = facts(node).operation
    made = operation.values_made() if operation else []
    return ascii(made[0].name) if made else node.name
