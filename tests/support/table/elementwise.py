"""The arithmetic operators, in each way that their operands line up."""

import torch

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, bits, normal, uniform


def elementwise_rows(function, layer, draw_y=normal):
    def terms(tensors, upstream, **options):
        """With nothing negative, the terms of each gradient have one sign."""
        sizes = {name: t.abs().requires_grad_() for name, t in tensors.items()}
        grads = torch.autograd.grad(function(**sizes, **options), list(sizes.values()), upstream)
        return {name: grad.abs() for name, grad in zip(sizes, grads, strict=True)}

    common = {"grads": ("x", "y"), "terms": terms, "features": EVERY_FEATURE}

    def row(name, y_shape, axis, min_rank=1, shared=("y",)):
        return Row(
            f"{function.__name__}-{name}",
            function,
            lambda s: {"x": normal(s), "y": draw_y(y_shape(s))},
            {"axis": axis},
            shared=shared,
            layer=layer,
            min_rank=min_rank,
            **common,
        )

    return [
        row("same", lambda s: s, 0, shared=()),  # at -1, small ones would go to torch
        row("first", lambda s: s[:1], 0, 2, shared=()),
        row("middle", lambda s: s[1:2], 1, 3),
        row("last", lambda s: s[1:], -1),
        Row(
            f"{function.__name__}-small-x",
            function,
            lambda s: {"y": draw_y(s), "x": normal(s[1:2])},
            {"axis": 1},
            shared=("x",),
            min_rank=2,
            **common,
        ),
        Row(
            f"{function.__name__}-outer",
            function,
            lambda s: {"x": normal((*s[:-1], 1)), "y": draw_y(s[-1:])},
            shared=("y",),
            min_rank=2,
            keeps_layout=False,
            **common,
        ),
    ]


def away_from_zero(shape):
    return (uniform(shape) + 0.5) * (2 * bits(shape) - 1)


ROWS = [
    *elementwise_rows(ops.elementwise_sub, ops.nn.ElementwiseSub),
    *elementwise_rows(ops.elementwise_add, ops.nn.ElementwiseAdd)[2::2],
    *elementwise_rows(ops.elementwise_mul, ops.nn.ElementwiseMul),
    *elementwise_rows(ops.elementwise_div, ops.nn.ElementwiseDiv, away_from_zero)[::2],
]
