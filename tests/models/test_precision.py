"""A model in bfloat16 and float16, which hold neither float32's limits nor large integers."""

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import JsonGraph

each_half = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)

LOWEST = torch.finfo(torch.float32).min
MASK = torch.tensor([[False, True], [True, True]])


def as_float(graph, mask):
    return graph.add("cast", mask, dtype="float32")


def set_column(graph, x, mask):
    bounds = graph.integers(1), graph.integers(2), graph.integers(1)
    return graph.add("set_value", x, *bounds, axes=[1], values=[LOWEST])


# The ways in which models put a very low number in place of a score.
MASKINGS = {
    "masked_fill": lambda g, x, mask: g.add("masked_fill", x, mask, g.number(LOWEST)),
    "where": lambda g, x, mask: g.add("where", mask, g.number(LOWEST), x),
    "full": lambda g, x, mask: g.add("where", mask, g.number(LOWEST, (2, 2)), x),
    "full_like": lambda g, x, mask: g.add("full_like", x, g.number(LOWEST)),
    "scale": lambda g, x, mask: g.add("scale", as_float(g, mask), g.number(LOWEST)),
    "multiply": lambda g, x, mask: g.add("multiply", g.number(LOWEST), as_float(g, mask)),
    "minimum": lambda g, x, mask: g.add("minimum", x, g.number(LOWEST)),
    "set_value": set_column,
    "pad": lambda g, x, mask: g.add("pad", x, g.number(LOWEST), paddings=[0, 1, 0, 0]),
    "clip": lambda g, x, mask: g.add("clip", x, g.number(LOWEST), g.number(1e10)),
    "threshold": lambda g, x, mask: g.add("thresholded_relu", x, value=LOWEST),
    "hardtanh": lambda g, x, mask: g.add("hardtanh", x, t_min=LOWEST, t_max=1e10),
}


@each_half
@pytest.mark.parametrize("masking", MASKINGS)
def test_large_constants_stay_finite(masking, dtype, device, tmp_path):
    graph = JsonGraph()
    x, mask = graph.input("x"), graph.input("mask", of="bool")
    model = ops.load_model(graph.save(tmp_path, MASKINGS[masking](graph, x, mask))).to(device)
    x, mask = torch.tensor([[1.0, 2.0], [-3.0, 4.0]], device=device), MASK.to(device)
    in_float32 = model(x, mask)
    assert in_float32.min() == (-3 if masking in ("clip", "hardtanh") else LOWEST)
    expected = in_float32.clamp(min=torch.finfo(dtype).min).to(dtype)
    assert_close(model.to(dtype)(x, mask), expected, rtol=0, atol=0)


def test_large_constant_beside_a_result_of_autocast(device, tmp_path):
    graph = JsonGraph()
    x, mask = graph.input("x"), graph.input("mask", of="bool")
    masked = graph.add("masked_fill", graph.add("matmul", x, x), mask, graph.number(LOWEST))
    model = ops.load_model(graph.save(tmp_path, masked)).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        result = model(torch.eye(2, device=device), MASK.to(device))
    lowest = torch.finfo(torch.bfloat16).min
    assert result.tolist() == [[1, lowest], [lowest, lowest]]


@each_half
def test_arithmetic_from_integers_to_integers_is_exact(dtype, device, tmp_path):
    graph = JsonGraph()
    halves = graph.add("scale", as_float(graph, graph.input(of="i64")), graph.number(0.5))
    rows = graph.add("cast", graph.add("floor", halves), of="i64", dtype="int64")
    model = ops.load_model(graph.save(tmp_path, rows, halves)).to(device, dtype)
    indices = torch.tensor([[515, 4099], [20_003, 7]], device=device)
    rows, halves = model(indices)
    assert rows.tolist() == [[257, 2049], [10_001, 3]]
    assert_close(halves, (indices / 2).to(dtype), rtol=0, atol=0)


@each_half
def test_size_that_is_computed_in_floats_is_exact(dtype, device, tmp_path):
    graph = JsonGraph()
    count = graph.add("numel", graph.input(), shape=[1], of="i64")
    half = graph.add("scale", graph.add("cast", count, dtype="float32"), graph.number(0.5))
    size = graph.add("cast", half, shape=[1], of="i64", dtype="int64")
    column = graph.add("full_with_tensor", graph.number(1.0), size, shape=[-1], dtype="float32")
    model = ops.load_model(graph.save(tmp_path, column)).to(device, dtype)
    result = model(torch.ones(2049, 2, device=device))
    assert (result.shape, result.dtype) == ((2049,), dtype)
