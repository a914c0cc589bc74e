"""The functions that mark loops, branches and gaps among the calls. They are never called.

statements.py reads the structure back from them.
"""

from typing import Any

from torch import fx

from .facts import facts


def loop_variable(first: Any) -> Any:
    """In a body: the value at the start of a step. Its facts have the node of its `carry`."""


def carry(variable: Any, following: Any) -> Any:
    """In a body: the variable's value in the next step."""


def loop(condition: Any) -> Any:
    """Runs the block of that loop variable."""


def after_loop(finished_loop: Any, variable: Any) -> Any:
    """The variable's last value."""


def branch(condition: Any) -> Any:
    """Runs one of the two `sides` in its facts."""


def after_branch(taken_branch: Any, if_true: Any, if_false: Any) -> Any:
    """The value from the block that ran."""


def lacking(*operands: Any) -> Any:
    """Stands for what we cannot translate. Its facts list the problems."""


ALL = (loop_variable, carry, loop, after_loop, branch, after_branch, lacking)


def next_value(variable: fx.Node) -> Any:
    """What a loop variable holds in the next step."""
    carried = facts(variable).carry
    assert carried is not None
    return carried.args[1]
