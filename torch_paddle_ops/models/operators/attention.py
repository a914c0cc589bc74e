"""Fused attention, as a GPU build of Paddle exports it."""

from torch import Tensor

from ..runtime import attention
from ..translate import Old, UnsupportedError, call, is_training, translates


@translates(
    "flash_attn", Old("flash_attn", outputs=["out"]), ignores=["return_softmax", "rng_name"]
)
def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Tensor | None,  # torch's generator draws the dropout
    attn_mask: Tensor | None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    if causal and attn_mask is not None:
        raise UnsupportedError("a mask and causal=True")
    probability = is_training() * dropout if dropout else 0.0
    return call(attention.flash_attention, q, k, v, attn_mask, probability, causal)
