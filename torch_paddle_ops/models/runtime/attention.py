"""Attention, by torch's fused call."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops._support.sizes import provably
from ._open_sizes import refuse_if_open


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """For (batch, steps, heads, size). Several heads of the query may share one of the others."""
    if causal:
        refuse_if_open("whether causal attention is valid", query.shape[1] - key.shape[1])
        if query.shape[1] != key.shape[1]:
            # Versions of FlashAttention differ in the corner that the triangle starts from.
            raise ValueError(
                "flash_attn: causal attention should have as many queries as keys, but has "
                f"{query.shape[1]} and {key.shape[1]}"
            )
    query_by_head = query.transpose(1, 2)
    attended = F.scaled_dot_product_attention(
        query_by_head,
        key.transpose(1, 2),
        value.transpose(1, 2),
        attn_mask=mask,
        dropout_p=dropout,
        is_causal=causal,
        enable_gqa=bool(query.shape[2] != key.shape[2]),
    )
    return _with_nans_shown(attended, query_by_head, None).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """softmax(scale * query @ key.mT + mask) @ value, for (batch, heads, steps, size)."""
    if mask is not None and not _fits_scores(mask, query, key):
        return torch.softmax(query @ key.mT * scale + mask, -1) @ value
    attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)
    return _with_nans_shown(attended, query, mask)


def _fits_scores(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    """torch's attention takes only a mask that leaves the scores' shape as it is."""
    scores = (*query.shape[:-1], key.shape[-2])
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    return not any(provably(size == 1) and not provably(own == 1) for own, size in pairs)


def _with_nans_shown(attended: Tensor, query: Tensor, mask: Tensor | None) -> Tensor:
    """torch gives zeros for a row with no score above -inf, where a softmax has NaN."""
    if attended.is_cpu and not torch.compiler.is_compiling() and attended[..., 0].all():
        return attended  # no row is zero, which is far quicker to see
    is_spoiled = ~query.isfinite().all(-1, keepdim=True)
    if mask is not None and mask.is_floating_point():
        is_spoiled = is_spoiled | ~(mask > -torch.inf).any(-1, keepdim=True)
    return attended.masked_fill(is_spoiled, torch.nan)
