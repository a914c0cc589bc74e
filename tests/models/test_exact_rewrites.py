"""Each rewrite on a graph where it would be wrong, and what an optimised model stores."""

import copy

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import JsonGraph
from models.test_rules import SHAPE, after, convolved, optimised


def same_when_optimised(graph, result, folder, device, caplog, *inputs):
    """Returns the optimised model, and what came of each rule."""
    model = ops.load_model(graph.save(folder, result)).to(device)
    fast, outcomes = optimised(model, caplog)
    inputs = [each.to(device) for each in inputs]
    with torch.no_grad():
        assert_close(fast(*inputs), model(*inputs), equal_nan=True)
    return fast, outcomes


def test_large_mean_is_subtracted_before_the_product(device, caplog, tmp_path):
    mean, std = torch.tensor([[39.9, 116.4, 1.7e9, 101325], [0.01, 0.01, 3600, 50]])
    graph, shape = JsonGraph(), (-1, 4)
    x = graph.add("subtract", graph.input(shape=shape), graph.weight("mean", mean), shape=shape)
    x = graph.add("divide", x, graph.weight("std", std), shape=shape)
    result = graph.add("matmul", x, graph.weight("w", torch.randn(4, 4)), shape=shape)
    x = torch.randn(50, 4) * std + mean
    _, outcomes = same_when_optimised(graph, result, tmp_path, device, caplog, x)
    assert "cancel a large shift" in outcomes["fold_preceding"][-1]


def spelled_norm(graph, x, keepdim=True):
    def mean(y):
        return graph.add("mean", y, graph.integers(-1), keepdim=keepdim, shape=(-1, 1))

    centred = graph.add("subtract", x, mean(x), shape=(-1, 120))
    variance = mean(graph.add("square", centred, shape=(-1, 120)))
    spread = graph.add("sqrt", graph.add("scale", variance, graph.number(1.0), bias=1e-5))
    return graph.add("divide", centred, spread, shape=(-1, 120))


def test_clip_after_a_norm_is_kept(device, caplog, tmp_path):
    graph = JsonGraph()
    y = spelled_norm(graph, graph.input(shape=(-1, 120)))
    y = graph.add("clip", y, graph.number(-3.0), graph.number(3.0), shape=(-1, 120))
    y = graph.add("scale", graph.add("scale", y, graph.number(2.0)), graph.number(0.5))
    fast, _ = same_when_optimised(graph, y, tmp_path, device, caplog, torch.eye(120) * 100)
    assert "layer_norm" in fast.code and "clamp" in fast.code


def test_mean_that_drops_its_axis_is_no_norm(device, caplog, tmp_path):
    graph = JsonGraph()
    y = spelled_norm(graph, graph.input(shape=(-1, 120)), keepdim=False)
    fast, _ = same_when_optimised(graph, y, tmp_path, device, caplog, torch.randn(120, 120))
    assert "layer_norm" not in fast.code


@pytest.mark.parametrize(("top", "is_hardswish"), [(6.0, True), (5.99, False)])
def test_activation_is_replaced_only_if_it_is_that_one(top, is_hardswish, device, caplog, tmp_path):
    graph = JsonGraph()
    x = graph.input()
    gate = graph.add("scale", x, graph.number(1.0), bias=3.0)
    gate = graph.add("clip", gate, graph.number(0.0), graph.number(top))
    y = graph.add("divide", graph.add("multiply", x, gate), graph.number(6.0))
    fast, _ = same_when_optimised(graph, y, tmp_path, device, caplog, torch.randn(99, 2) * 4)
    assert ("hardswish" in fast.code) == is_hardswish


def attention(graph):
    shape = (-1, 2, 5, 4)
    x, mask = graph.input(shape=shape), graph.input("mask", shape=(-1, 1, 5, 5))
    query = graph.input("query", shape=shape)
    scores = graph.add("matmul", query, x, transpose_y=True, shape=(-1, 2, 5, 5))
    weights = graph.add(
        "softmax", graph.add("add", scores, mask, shape=(-1, 2, 5, 5)), shape=(-1, 2, 5, 5)
    )
    weights = graph.add(
        "dropout", weights, 0, graph.number(0.5), mode="upscale_in_train", shape=(-1, 2, 5, 5)
    )
    return graph.add("matmul", weights, x, shape=shape)


@pytest.mark.parametrize("oddity", ["NaN in a query", "row that is all masked", "larger mask"])
def test_attention(oddity, device, caplog, tmp_path):
    x, query = torch.randn(2, 1, 2, 5, 4)
    mask = torch.randn(3 if oddity == "larger mask" else 1, 1, 5, 5)
    if oddity == "NaN in a query":
        query[0, 1, 2, 3] = torch.nan
    if oddity == "row that is all masked":
        mask[0, 0, 1] = -torch.inf
    graph = JsonGraph()
    _, outcomes = same_when_optimised(
        graph, attention(graph), tmp_path, device, caplog, x, mask, query
    )
    assert outcomes["attention"] == ["applied"]


def test_hook_on_the_dropout_within_attention(device, tmp_path):
    graph = JsonGraph()
    model = ops.load_model(graph.save(tmp_path, attention(graph))).to(device)
    model.dropout.register_forward_hook(lambda layer, inputs, output: output * 2)
    x, mask = torch.randn(1, 2, 5, 4, device=device), torch.randn(1, 1, 5, 5, device=device)
    assert_close(ops.optimize_for_inference(model)(x, mask, x), model(x, mask, x))


def test_gradient_of_the_input_through_calls_that_work_in_place(device, tmp_path):
    graph = JsonGraph()
    y = after(graph, "relu", convolved(graph, graph.input(shape=SHAPE), groups=2))
    model = ops.load_model(graph.save(tmp_path, after(graph, "scale", y, graph.number(2.0)))).to(
        device
    )
    x = torch.randn(2, *SHAPE[1:], device=device, requires_grad=True)
    fast = ops.optimize_for_inference(model)
    assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (fast, model)))


def with_single_weights(folder, device):
    graph = JsonGraph()
    x = graph.input(shape=SHAPE)
    for number in range(2):
        x = after(graph, "hardswish", convolved(graph, x) if number else x)
        x = after(graph, "multiply", x, graph.weight(f"gain{number}", torch.ones(1)))
        x = after(graph, "add", x, graph.weight(f"shift{number}", torch.zeros(1) + 0.5))
    return ops.load_model(graph.save(folder, x)).to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_state_dict_holds_the_weights_of_one_element(dtype, device, tmp_path):
    base = with_single_weights(tmp_path, device)
    tuned = copy.deepcopy(base).requires_grad_(False)
    for parameter in tuned.parameters():
        parameter.mul_(1.5)
    fast = ops.optimize_for_inference(base)
    fast.load_state_dict(ops.optimize_for_inference(tuned).state_dict())
    x = torch.randn(2, *SHAPE[1:], device=device)
    assert_close(copy.deepcopy(fast).to(dtype)(x), tuned.to(dtype)(x), rtol=1e-5, atol=1e-5)


def test_earlier_state_dict_that_lacks_them_loads_with_a_warning(device, tmp_path):
    fast = ops.optimize_for_inference(with_single_weights(tmp_path, device))
    earlier = {key: x for key, x in fast.state_dict().items() if key.endswith((".weight", ".bias"))}
    with pytest.warns(UserWarning, match="lacks the weights of one element"):
        fast.load_state_dict(earlier)


@pytest.mark.parametrize("has_one_norm", [True, False])
def test_shared_layer_is_not_copied_for_each_call(has_one_norm, device, caplog, tmp_path):
    graph, shape = JsonGraph(), (-1, 64)
    x, weight = graph.input(shape=shape), graph.weight("linear.w_0", torch.randn(64, 64) / 12)
    for call in range(48):
        if call == 0 or not has_one_norm:
            vectors = [graph.weight(f"norm{call}.w_{i}", torch.rand(64) + 0.5) for i in range(4)]
        x = graph.add(
            "batch_norm", graph.add("matmul", x, weight, shape=shape), *vectors, shape=shape
        )
        x = graph.add("tanh", x, shape=shape)
    fast, _ = same_when_optimised(graph, x, tmp_path, device, caplog, torch.randn(3, 64))
    matrices = [each for each in fast.state_dict().values() if each.dim() > 1]
    assert len(matrices) == (1 if has_one_norm else 3)
    copies = {key.replace("linear.", "linear_7."): x for key, x in fast.state_dict().items()}
    fast.load_state_dict(fast.state_dict() | copies)  # as format 3 had them
