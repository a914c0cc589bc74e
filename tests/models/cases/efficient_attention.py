"""memory_efficient_attention, which Paddle cannot run without a GPU."""

import numpy as np

from .case import PDMODEL, F, case, declared_operator, floats, paddle
from .converted import converted_case


def attention_case(*inputs, causal=False, scale=-1.0, fourth="bias", **options):
    def build(*x):
        query, _, value = x[:3]
        outputs = {
            "output": ([*query.shape[:3], value.shape[3]], "float32"),
            "logsumexp": ([-1, -1, -1], "float32"),
            "seed_and_offset": ([2], "int64"),
        }
        return declared_operator(
            "memory_efficient_attention",
            dict(zip(["query", "key", "value", fourth], x, strict=False)),
            outputs,
            max_seqlen_q=-1.0,
            max_seqlen_k=-1.0,
            dropout_p=np.float64(0),
            is_test=True,
            causal=causal,
            scale=scale,
        )[0]

    def spelled_out(query, key, value, bias=0):
        if causal:
            bias = bias + paddle.triu(paddle.full([query.shape[1], key.shape[1]], -1e9), 1)
        factor = query.shape[3] ** -0.5 if scale < 0 else scale
        scores = paddle.einsum("bqhd,bkhd->bhqk", query, key) * factor + bias
        return paddle.einsum("bhqk,bkhd->bqhd", F.softmax(scores), value)

    name = "memory_efficient_attention"
    case(name, build, *inputs, only=PDMODEL, reference=spelled_out, **options)
    converted_case(name, build, spelled_out, *inputs, **options)


HEADS = (floats(2, 3, 2, 8), floats(2, 5, 2, 8), floats(2, 5, 2, 4))
attention_case(*HEADS, floats(2, 1, 3, 5), causal=True)
attention_case(*HEADS, causal=True, scale=0.5)
attention_case(*HEADS, floats(3, 5))
attention_case(*HEADS)
attention_case(*HEADS, floats(1), fourth="cu_seqlens_q", refused="packed sequences")
