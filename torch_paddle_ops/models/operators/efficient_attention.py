"""The attention of xFormers, which a GPU build of Paddle exports as one operator."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..translate import Old, Scalar, UnsupportedError, call, create, is_training, translates


@translates("memory_efficient_attention", Old("memory_efficient_attention", outputs=["output"]))
def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    causal_diagonal: Tensor | None,
    seqlen_k: Tensor | None,
    max_seqlen_q: Scalar,  # these two matter only for packed sequences
    max_seqlen_k: Scalar,
    *,
    causal: bool,
    dropout_p: float,
    scale: float,
) -> Tensor:
    """The layout is (batch, steps, heads, size). A causal triangle starts at the top left."""
    if any(each is not None for each in (cu_seqlens_q, cu_seqlens_k, causal_diagonal, seqlen_k)):
        raise UnsupportedError("packed sequences (a block-diagonal mask)")
    if causal and bias is not None:  # torch takes only one of the two
        is_later = create(torch.ones, [query.size(1), key.size(1)], dtype=torch.bool).triu(1)
        bias, causal = bias.masked_fill(is_later, -math.inf), False
    attended = call(
        F.scaled_dot_product_attention,
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        attn_mask=bias,
        dropout_p=is_training() * dropout_p if dropout_p else 0.0,
        is_causal=causal,
        scale=None if scale < 0 else scale,
    )
    return attended.transpose(1, 2)
