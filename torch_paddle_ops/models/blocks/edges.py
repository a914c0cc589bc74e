"""Gives a block the calls without weights at its edges, where the file does not say who has them.

A block takes, in this order:

1. The sizes that are read just before it, for it alone.
2. The sum, product or join that combines its result with its own input, and what leads up to that.
   That is a residual, a squeeze-excite gate, or a split and a concat. A sum that the block's
   parent normalises next stays with the parent, as in a transformer.
3. A shuffle of the channels after a concat.
4. One activation, and then one dropout.

All else, such as a pool between two stages or the final softmax, belongs to the parent.
"""

import operator
from collections.abc import Callable, Container, Iterator

import torch
import torch.nn.functional as F
from torch import fx, nn

from ...ops.hardsigmoid import hardsigmoid
from ..calls.patterns import is_call, layer_called_by
from ..calls.statements import variables_in
from .flow import Span

_MAX_REACH = 24  # in statements, at either edge
_JOINS = (operator.add, operator.mul, torch.cat)
_ACTIVATIONS = (
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.gelu, F.silu, F.mish),
    *(F.hardswish, F.hardsigmoid, hardsigmoid, torch.sigmoid, torch.tanh),
)
_SHUFFLE = ["reshape", "permute", "reshape"]

IsFree = Callable[[int], bool]  # whether no block has the statement at a position


def grown(span: Span, is_free: IsFree, norms: Container[fx.Node], takes_joins: bool) -> Span:
    """`norms` has the calls of the layer norms that lie directly in the block's parent."""
    span = _with_sizes(span, is_free)
    if takes_joins:
        span = _with_shuffle(_with_join(span, is_free, norms), is_free)
    if not is_call(span.run.statements[span.stop - 1], *_ACTIVATIONS):
        span = _with_next_if(span, is_free, lambda node: is_call(node, *_ACTIVATIONS))
    return _with_next_if(span, is_free, lambda node: isinstance(layer_called_by(node), nn.Dropout))


def _longer(span: Span, is_free: IsFree) -> Iterator[Span]:
    for _ in range(_MAX_REACH):
        if not is_free(span.stop):
            return
        span = span.with_next()
        yield span


def _earlier(span: Span, is_free: IsFree) -> Iterator[Span]:
    for _ in range(_MAX_REACH):
        if not is_free(span.start - 1):
            return
        span = span.with_previous()
        yield span


def _with_join(core: Span, is_free: IsFree, norms: Container[fx.Node]) -> Span:
    """Up to the last join after which the block has one result, and no more inputs than before."""
    best = core
    for longer in _longer(core, is_free):
        last = core.run.statements[longer.stop - 1]
        joins_two = is_call(last, *_JOINS) and len(set(variables_in(last.args))) > 1
        if not joins_two or len(longer.outputs) != 1 or _is_normalised_next(longer, norms):
            continue
        for candidate in (longer, *_earlier(longer, is_free)):
            if len(candidate.inputs) <= len(core.inputs) and len(candidate.outputs) == 1:
                best = candidate
                break
    return best


def _is_normalised_next(span: Span, norms_of_parent: Container[fx.Node]) -> bool:
    """A norm before the next part of the parent is not the sum's only reader."""
    (result,) = span.outputs
    readers = [user for user in result.users if not is_call(user, "size")]
    return len(readers) == 1 and readers[0] in norms_of_parent


def _with_shuffle(span: Span, is_free: IsFree) -> Span:
    if is_call(span.run.statements[span.stop - 1], torch.cat):
        for longer in _longer(span, is_free):
            added = span.run.statements[span.stop : longer.stop]
            if [each.target for each in added if not is_call(each, "size")] == _SHUFFLE:
                return longer if longer.inputs == span.inputs else span
    return span


def _with_next_if(span: Span, is_free: IsFree, is_wanted: Callable[[fx.Node], bool]) -> Span:
    if not (is_free(span.stop) and is_wanted(span.run.statements[span.stop])):
        return span
    longer = span.with_next()
    only_continues = longer.inputs == span.inputs and len(longer.outputs) == len(span.outputs)
    return longer if only_continues else span


def _with_sizes(span: Span, is_free: IsFree) -> Span:
    best = span
    for earlier in _earlier(span, is_free):
        if not is_call(span.run.statements[earlier.start], "size"):
            break
        if len(earlier.inputs) < len(best.inputs) and earlier.outputs == span.outputs:
            best = earlier
    return best
