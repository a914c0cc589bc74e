"""Operators that turn indices or lengths into vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..translate import (
    LayerCall,
    Old,
    Size,
    UnsupportedError,
    call,
    create,
    declare,
    is_constant,
    rule_for,
    stored_shape,
    translates,
)

_NO_PADDING = -1

# How the table was stored and updated while it was trained.
_TRAINING_NOTES = [
    "is_sparse",
    "is_distributed",
    "remote_prefetch",
    "grad_inplace",
    "entry",
    "entry_config",
    "table_class",
    "table_names",
    "trainer_id",
    "slot",
    "epmap",
    "height_sections",
]


@translates(
    "embedding",
    Old("lookup_table_v2", x="Ids", weight="W", ignores=_TRAINING_NOTES),
    ignores=["sparse"],
)
def embedding(x: Tensor, weight: Tensor, *, padding_idx: int = _NO_PADDING) -> Tensor:
    ids = x if x.dtype in (torch.int32, torch.int64) else x.long()
    if padding_idx == _NO_PADDING:
        return call(F.embedding, ids, weight)
    if padding_idx < 0:
        raise UnsupportedError(f"padding_idx={padding_idx}")
    # torch gives whatever the padding row holds, and Paddle gives zeros.
    vectors = call(F.embedding, ids, weight, padding_idx)
    return vectors.masked_fill((ids == padding_idx).unsqueeze(-1), 0)


@translates(Old("lookup_table", ignores=_TRAINING_NOTES))
def lookup_table(ids: Tensor, w: Tensor, *, padding_idx: int = _NO_PADDING) -> Tensor:
    """Its ids end in an axis of size 1, which the vectors replace."""
    squeezed = declare(ids.squeeze(-1), ids.dtype, (None,) * (ids.ndim - 1))
    return embedding(squeezed, w, padding_idx=padding_idx)


@rule_for(F.embedding)
def _as_layer(ids: fx.Node, weight: fx.Node, padding_idx: int | None = None) -> LayerCall | None:
    if len(shape := stored_shape(weight)) != 2 or not shape[0] or (padding_idx or 0) >= shape[0]:
        return None
    options = {"num_embeddings": shape[0], "embedding_dim": shape[1], "padding_idx": padding_idx}
    return LayerCall(nn.Embedding, options, (ids,), {"weight": weight})


@translates("one_hot", Old("one_hot_v2", num_classes=["depth_tensor", "depth"]))
def one_hot(
    x: Tensor,
    num_classes: Size,
    *,
    dtype: torch.dtype = torch.float32,
    allow_out_of_range: bool = False,
) -> Tensor:
    if allow_out_of_range:
        return (x.unsqueeze(-1) == create(torch.arange, num_classes)).to(dtype)
    return call(F.one_hot, x.long(), num_classes).to(dtype)


@translates(Old("one_hot", num_classes=["depth_tensor", "depth"]))
def old_one_hot(
    x: Tensor,
    num_classes: Size,
    *,
    dtype: torch.dtype = torch.float32,
    allow_out_of_range: bool = False,
) -> Tensor:
    """Its indices end in an axis of size 1, which the classes replace."""
    return one_hot(x.squeeze(-1), num_classes, dtype=dtype, allow_out_of_range=allow_out_of_range)


@translates(
    "sequence_mask",
    Old(
        "sequence_mask", outputs=["Y"], max_len=["MaxLenTensor", "maxlen"], defaults={"max_len": -1}
    ),
)
def sequence_mask(x: Tensor, max_len: Size, *, out_dtype: torch.dtype) -> Tensor:
    is_open = is_constant(max_len) and max_len < 0
    steps = create(torch.arange, x.max().long().item() if is_open else max_len)
    return (steps < x.unsqueeze(-1)).to(out_dtype)
