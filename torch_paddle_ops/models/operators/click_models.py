"""The operators that click-through models apply to tables of features, (examples, columns)."""

import functools
import operator

import torch
from torch import Tensor

from ..translate import Old, UnsupportedError, mark_as_statistic, translates

_NO_SHOWS = 1e-7  # a count of shows that is smaller counts as 0


def _columns(tables: list[Tensor], start: int, length: int) -> list[Tensor]:
    """A negative length takes the rest."""
    if any(table.ndim != 2 for table in tables):
        raise UnsupportedError("an operand whose rank is not 2")
    return [table[:, start:] if length < 0 else table.narrow(1, start, length) for table in tables]


@translates("partial_concat", Old("partial_concat"))
def partial_concat(x: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    return torch.cat(_columns(x, start_index, length), 1)


@translates("partial_sum", Old("partial_sum"))
def partial_sum(x: list[Tensor], *, start_index: int = 0, length: int = -1) -> Tensor:
    if start_index < 0:  # Paddle then reads outside the row
        raise UnsupportedError(f"start_index={start_index}")
    return functools.reduce(operator.add, _columns(x, start_index, length))


# Only Paddle's training reads the epsilon and the next two. A table is the same in either layout.
@translates(
    Old("data_norm", outputs=["Y", "Means", "Scales"]),
    ignores=["epsilon", "summary_decay_rate", "sync_stats", "data_layout"],
)
def data_norm(
    x: Tensor,
    batch_size: Tensor,
    batch_sum: Tensor,
    batch_square_sum: Tensor,
    scale_w: Tensor | None,
    bias: Tensor | None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """With `slot_dim`, the columns come in slots, and each slot starts with its count of shows."""
    if x.ndim != 2:
        raise UnsupportedError(f"an operand of rank {x.ndim}")
    for statistic in (batch_size, batch_sum, batch_square_sum):
        mark_as_statistic(statistic)
    means = batch_sum / batch_size
    scales = (batch_size / batch_square_sum).sqrt()
    y = (x - means) * scales
    if enable_scale_and_shift:
        if scale_w is None or bias is None:
            raise UnsupportedError("enable_scale_and_shift=True but no scale_w or no bias")
        y = y * scale_w + bias
    if slot_dim > 0:
        is_unseen = x[:, ::slot_dim, None].abs() < _NO_SHOWS
        y = y.unflatten(1, (-1, slot_dim)).masked_fill(is_unseen, 0).flatten(1)
    return y, means, scales
