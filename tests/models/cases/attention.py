"""Fused attention, which Paddle cannot run without a GPU."""

from .case import PDMODEL, case, floats, paddle, unchecked_operator


def fused(causal):
    def build(q, k, v, mask=None):
        inputs = {"q": q, "k": k, "v": v} | ({} if mask is None else {"attn_mask": mask})
        options = {"dropout": 0.1, "causal": causal, "is_test": True}
        return unchecked_operator("flash_attn", inputs, "out", q.shape, **options)

    return build


def spelled_out(causal):
    def build(q, k, v, mask=0):
        group = q.shape[2] // k.shape[2]
        k, v = (paddle.repeat_interleave(each, group, 2) for each in (k, v))
        if causal:
            mask = paddle.triu(paddle.full([q.shape[1]] * 2, -1e9), 1)
        scores = paddle.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[3] ** -0.5 + mask
        return paddle.einsum("bhqk,bkhd->bqhd", paddle.nn.functional.softmax(scores), v)

    return build


case(
    "flash_attn", fused(True), *[floats(2, 5, 2, 8)] * 3, only=PDMODEL, reference=spelled_out(True)
)
case(
    "flash_attn",
    fused(False),
    floats(2, 3, 4, 8),
    *[floats(2, 5, 2, 8)] * 2,
    floats(2, 1, 3, 5),
    only=PDMODEL,
    reference=spelled_out(False),
)
