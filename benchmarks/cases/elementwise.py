"""Arithmetic along an axis."""

from collections.abc import Iterator
from dataclasses import replace

import torch

import torch_paddle_ops as ops

from .case import FEATURE_MAPS, Case, Fit, Shape, Spelling

NAMES = ("add", "sub", "mul", "div")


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


def broadcast(name: str, variant: str, shape: Shape, y_shape: Shape, grads: int = 2) -> Case:
    return Case(
        f"elementwise_{name}",
        variant,
        shape,
        lambda: [torch.randn(shape), torch.rand(y_shape) + 0.5],
        grads,
        getattr(ops, f"elementwise_{name}"),
        [getattr(torch, name)],
        None,
        (2, 1 + grads),
    )


def outer(name: str, rows: int, columns: int) -> Case:
    case = broadcast(name, "outer", (rows, columns), (1, columns))
    return replace(case, make=lambda: [torch.randn(rows, 1), case.make()[1]])


def with_number(name: str, shape: Shape, number_first: bool = False) -> Case:
    def spelled(function: Spelling) -> Spelling:
        return (lambda x: function(0.3, x)) if number_first else (lambda x: function(x, 0.3))

    return Case(
        f"elementwise_{name}",
        "number first" if number_first else "number",
        shape,
        lambda: [torch.rand(shape) + 0.5],
        1,
        spelled(getattr(ops, f"elementwise_{name}")),
        [spelled(getattr(torch, name))],
        None,
        (2, 2),
    )


def masked(shape: Shape, mask_shape: Shape) -> Case:
    case = broadcast("mul", f"bool mask {mask_shape}", shape, mask_shape, grads=1)
    return replace(case, arrange=lambda x, y: [x, y > 1])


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
    yield broadcast("mul", "gate", shape, (n, c, 1, 1)).channels_last()
    yield broadcast("mul", "mask", shape, (n, 1, h, w), grads=1)
    if dtype != torch.float32:
        bias = broadcast("add", "float32 bias", shape, (c, 1, 1), grads=0)
        yield replace(bias, traffic=(3, 0), arrange=lambda x, y: [x, y.float()])


def scaled_cases(batch: int) -> Iterator[Case]:
    for name in NAMES:
        yield elementwise(name, (batch, 64, 8, 8), 1)


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    shape: Shape
    for side in (2, 4, 7, 14, 28):
        n, c, _, _ = shape = (4096 // side**2, 256, side, side)
        yield elementwise("add", shape, 1)
        yield broadcast("mul", "gate", shape, (n, c, 1, 1))
    yield broadcast("mul", "gate", (16, 256, 14, 14), (16, 256, 1, 1)).channels_last()
    yield broadcast("mul", "mask", (16, 256, 14, 14), (16, 1, 14, 14))
    yield elementwise("sub", (8, 3, 128, 128), 1).channels_last()
    for shape in [(65536, 4), (16384, 64), (1000, 100), (100, 5000)]:
        yield elementwise("div", shape, 0)
        yield elementwise("add", shape, 1)
    yield elementwise("mul", (500, 1000), 0).transposed()
    yield elementwise("mul", (5000, 100), 1).sliced()
    for name in NAMES:
        for shape in [(10, 100), (100, 1000), (1000, 1000)]:
            yield broadcast(name, "same shape", shape, shape)
        for size in (1000, 10**6):
            yield with_number(name, (size,))
        yield elementwise(name, (4, 16, 4, 4), 1)
    yield broadcast("mul", "0-d", (1000, 1000), ())
    for name in ("sub", "div"):
        yield with_number(name, (300_000,), number_first=True)
    for rows, columns in [(1000, 1000), (10_000, 30), (30, 10_000)]:
        yield outer("sub", rows, columns)
    for mask_shape in [(1000, 1000), (1000, 1), (1000,)]:
        yield masked((1000, 1000), mask_shape)
    yield masked((10, 100), (10, 100))
