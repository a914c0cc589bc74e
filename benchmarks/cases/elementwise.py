"""Arithmetic along an axis."""

from collections.abc import Iterator
from dataclasses import replace

import torch

import torch_paddle_ops as ops

from .case import FEATURE_MAPS, Case, Fit, Shape


def elementwise(name: str, shape: Shape, axis: int) -> Case:
    function, combine = getattr(ops, f"elementwise_{name}"), getattr(torch, name)
    view = [shape[axis]] + [1] * (len(shape) - axis - 1)
    in_paddle = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}[name]
    return Case(
        f"elementwise_{name}",
        f"axis {axis}",
        shape,
        lambda: [torch.randn(shape), torch.rand(shape[axis]) + 0.5],
        2,
        lambda x, y: function(x, y, axis),
        [combine if len(view) == 1 else lambda x, y: combine(x, y.view(view))],
        lambda paddle, x, y: getattr(paddle, in_paddle)(x, y.reshape(view)),
        (2, 1 if name in ("add", "sub") else 3),
    )


def broadcast(
    name: str,
    variant: str,
    shape: Shape,
    y_shape: Shape,
    layout: torch.memory_format = torch.contiguous_format,
    grads: int = 2,
) -> Case:
    return Case(
        f"elementwise_{name}",
        variant,
        shape,
        lambda: [torch.randn(shape).contiguous(memory_format=layout), torch.rand(y_shape)],
        grads,
        getattr(ops, f"elementwise_{name}"),
        [getattr(torch, name)],
        None,
        (2, 1 + grads),
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    for shape in FEATURE_MAPS:
        for name in ("add", "mul", "div"):
            yield elementwise(name, shape, 1)
    for shape in [(4, 4, 4, 4), (7, 3, 224, 224), (112, 3, 224, 224)]:
        yield elementwise("sub", shape, 1)
    yield elementwise("sub", (1024, 1024), 0)
    yield elementwise("sub", (7, 224, 224, 3), 3)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    for name in ("add", "mul", "div"):
        yield elementwise(name, fit(256, 512, 32, 32), 1)
    yield elementwise("sub", fit(512, 3, 224, 224), 1)
    yield elementwise("sub", fit(512, 224, 224, 3), 3)
    yield elementwise("sub", fit(8192, 8192), 0)
    yield elementwise("sub", fit(8192, 8192), 1)
    n, c, h, w = shape = fit(128, 512, 32, 32)
    yield broadcast("mul", "gate, channels_last", shape, (n, c, 1, 1), torch.channels_last)
    yield broadcast("mul", "mask", shape, (n, 1, h, w), grads=1)
    if dtype != torch.float32:
        bias = broadcast("add", "float32 bias", shape, (c, 1, 1), grads=0)
        yield replace(bias, traffic=(3, 0), arrange=lambda x, y: [x, y.float()])


def scaled_cases(batch: int) -> Iterator[Case]:
    yield elementwise("sub", (batch, 256, 32, 32), 1)
    yield elementwise("mul", (batch, 256, 32, 32), 1)
