"""Tensors that several layers share, and the row that an embedding keeps for padding."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from ._paddle_state import Mismatch
from ._slots import Slot

_MASKING_RECIPE = (
    "build the Embedding without padding_idx, and mask its output, as in "
    "embedding(ids) * (ids != padding_idx).unsqueeze(-1)"
)


def group_by_tensor(slots: list[Slot]) -> list[list[Slot]]:
    """The slots of each tensor. A tensor that is tied or shared has several."""
    groups = defaultdict(list)
    for slot in slots:
        groups[_identity(slot.current)].append(slot)
    return list(groups.values())


def _identity(value: Any) -> Hashable:
    # By its memory, since `head.weight.data = embedding.weight.data` ties two Parameters too.
    is_plain = isinstance(value, Tensor) and type(value) in (Tensor, nn.Parameter)
    if is_plain and value.layout == torch.strided and value.data_ptr():
        return value.device, value.data_ptr(), value.shape, value.stride()
    return id(value)


def is_embedding(slot: Slot) -> bool:
    layer = slot.layer
    return layer is not None and (layer.is_a(nn.Embedding) or layer.is_a(nn.EmbeddingBag))


def agreed_value(readings: dict[Slot, list[Tensor]]) -> Tensor:
    """The one value of a shared tensor.

    Each slot offers what its own key may mean, likeliest first. The least ambiguous one decides.
    """
    first, *others = sorted(readings, key=lambda slot: len(readings[slot]))
    value = readings[first][0]
    for other in others:
        if not any(_is_equal(value, reading, first.current.dtype) for reading in readings[other]):
            raise Mismatch(
                f"{first.key!r} and {other.key!r} are one tensor in the module, but differ in the "
                "state; untie them, or drop one with rename"
            )
    return value


def _is_equal(a: Tensor, b: Tensor, dtype: torch.dtype) -> bool:
    a, b = a.to(dtype), b.to(a.device, dtype)
    return bool(((a == b) | (a.isnan() & b.isnan())).all())


def _padding_row(slot: Slot) -> int | None:
    if slot.layer and slot.layer.is_a(nn.Embedding):
        return getattr(slot.layer.module, "padding_idx", None)
    return None


def with_padding_row_zeroed(group: list[Slot], value: Tensor) -> Tensor:
    """Paddle looks up zeros for `padding_idx`, whatever that row holds. torch looks up the row."""
    rows = {_padding_row(slot) if slot.name == "weight" else None for slot in group}
    filled = [row for row in rows if row is not None and value[row].any()]
    if not filled:
        return value
    if len(rows) > 1:
        keys = " and ".join(repr(slot.key) for slot in group)
        raise Mismatch(
            f"{keys} are one tensor, whose padding row {filled[0]} is not zero. Paddle looks up "
            f"zeros there, but zeroing the row would change the other layer; {_MASKING_RECIPE}"
        )
    value = value.clone()
    value[filled[0]] = 0
    return value


def check_padding_row_under_norm(slot: Slot, weight: Tensor) -> None:
    """`weight` is 0 where the normalised weight is. Zeroing a row would change the norm."""
    row = _padding_row(slot)
    if row is not None and weight[row].any():
        raise Mismatch(
            f"{slot.key!r} has a norm, and a padding row {row} that is not zero, though Paddle "
            f"looks up zeros there; {_MASKING_RECIPE}"
        )
