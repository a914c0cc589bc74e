"""A model in bfloat16 and float16, which hold neither float32's limits nor large integers."""

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import JsonGraph, attribute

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


def normalised(graph, variance):
    vectors = [torch.zeros(2), torch.tensor([variance, 1.0]), torch.ones(2), torch.zeros(2)]
    held = [graph.weight(f"norm.w_{i}", each) for i, each in enumerate(vectors)]
    return graph.add("batch_norm", graph.input(), *held)


def test_variance_beyond_float16_stays_in_float32(device, tmp_path):
    graph = JsonGraph()
    model = ops.load_model(graph.save(tmp_path, normalised(graph, 9.8e7)))
    x = torch.tensor([[2e4, 0.5]], device=device)
    expected = model.to(device)(x).half()
    wrapped = torch.nn.Sequential(model).half()
    for form in (wrapped, ops.optimize_for_inference(model)):
        assert_close(form(x), expected)
    assert model.float().state_dict()["norm.running_var"][0] == 9.8e7


@pytest.mark.host
def test_weight_beyond_float16_is_named_and_nothing_is_cast(tmp_path):
    graph = JsonGraph()
    x = graph.add("multiply", graph.input(), graph.weight("small", torch.ones(2)))
    model = ops.load_model(
        graph.save(tmp_path, graph.add("add", x, graph.weight("large", torch.tensor([1, 1e5]))))
    )
    with pytest.raises(ValueError, match=r"'large' holds 1e\+05, which torch\.float16 cannot"):
        model.half()
    assert {each.dtype for each in model.parameters()} == {torch.float32}


def test_constant_beyond_float16_stays_in_float32(device, tmp_path):
    graph = JsonGraph()
    table = graph.add("assign_value", values=[1e5, 4e5], dtype="float32", shape=[2])
    graph.nodes[-1]["A"].append({"N": "shape", "AT": attribute([2])})
    model = ops.load_model(graph.save(tmp_path, graph.add("divide", graph.input(), table))).to(
        device
    )
    x = torch.tensor([[5e4, 5e4]], device=device)
    for form in (ops.optimize_for_inference(model).half(), model.half()):
        assert_close(form(x), x.new_tensor([[0.5, 0.125]]).half())


def test_quotient_that_is_truncated_is_a_true_division(device, tmp_path):
    graph = JsonGraph()
    quotient = graph.add("divide", graph.input(), graph.number(41.0))
    model = ops.load_model(graph.save(tmp_path, graph.add("floor", quotient)))
    whole = torch.arange(256.0, device=device).reshape(-1, 2)
    assert not torch.equal(whole * 41 * (1 / torch.tensor(41.0)), whole)
    for form in (model.to(device), ops.optimize_for_inference(model)):
        assert torch.equal(form(whole * 41), whole)
    # Off the CPU, only a tensor on the device keeps torch from taking the reciprocal.
    with Divisors() as divisors:
        model.to("meta")(whole.to("meta"))
    assert [each.device.type for each in divisors.seen] == ["meta"]


class Divisors(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if "div" in function.__name__ and function.__module__ == "torch":
            self.seen.append(args[1])
        return function(*args, **(kwargs or {}))
