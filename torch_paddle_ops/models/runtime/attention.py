"""Attention in Paddle's layout, which is (batch, steps, heads, size)."""

import torch.nn.functional as F
from torch import Tensor


def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, causal: bool
) -> Tensor:
    """Several heads of the query may share one of the key and the value."""
    if causal and query.shape[1] != key.shape[1]:
        # Versions of FlashAttention differ in the corner that the triangle starts from.
        raise ValueError(
            "flash_attn: causal attention should have as many queries as keys, but has "
            f"{query.shape[1]} and {key.shape[1]}"
        )
    attended = F.scaled_dot_product_attention(
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        attn_mask=mask,
        dropout_p=dropout,
        is_causal=causal,
        enable_gqa=bool(query.shape[2] != key.shape[2]),
    )
    return attended.transpose(1, 2)
