"""The optimiser's rules say what they did, and match alike for every back end."""

import logging
import re

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import JsonGraph

SHAPE = (-1, 4, 5, 6)


def optimised(model, caplog):
    """The optimised model, and for each rule that was tried, what came of each try."""
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "torch_paddle_ops.optimize"):
        fast = ops.optimize_for_inference(model)
    outcomes = {}
    for message in caplog.messages:
        name, outcome = re.fullmatch(r"(\w+) at \S+: (.*)", message).groups()
        outcomes.setdefault(name, []).append(outcome)
    return fast, outcomes


def convolved(graph, x, groups=1, padding=1):
    weight = graph.weight(f"w{len(graph.nodes)}", torch.randn(4, 4 // groups, 3, 3) / 6)
    options = {"strides": [1, 1], "paddings": [padding] * 2, "groups": groups}
    return graph.add("conv2d", x, weight, shape=SHAPE, **options)


def after(graph, name, *operands, **attributes):
    return graph.add(name, *operands, shape=SHAPE, **attributes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_residual_and_finish_are_matched_in_every_dtype(dtype, device, caplog, tmp_path):
    graph = JsonGraph()
    x = graph.input(shape=SHAPE)
    y = after(graph, "relu", after(graph, "add", convolved(graph, x), x))
    graph.save(tmp_path, after(graph, "scale", y, graph.number(0.5), bias=2.0))
    model = ops.load_model(tmp_path).to(device, dtype)
    fast, outcomes = optimised(model, caplog)
    assert outcomes["take_residual"] == outcomes["take_activation"] == ["applied"]
    assert outcomes["take_scale_or_shift"][:2] == ["applied", "applied"]

    has_vectors = ops.build_info()["instruction_set"] in ("AVX2", "AVX-512", "NEON")
    if has_vectors and device.type == "cpu" and dtype == torch.float32:
        assert outcomes["fused_product"] == ["applied"] and "relu" not in fast.code
    else:
        assert "the kernels are for float32" in outcomes["fused_product"][0]
        assert outcomes["torch_layer"] == ["applied"] and "inplace=True" in fast.code
    x = torch.randn(2, *SHAPE[1:], device=device)
    with torch.no_grad():
        assert_close(
            fast(x), model(x), **{"rtol": 0.02, "atol": 0.02} if dtype.itemsize == 2 else {}
        )


@pytest.mark.parametrize(
    ("build", "name", "reason"),
    [
        (lambda g, x: after(g, "tanh", convolved(g, x)), "take_activation", "no activation that"),
        (lambda g, x: after(g, "add", convolved(g, x, 2), x), "take_residual", "no back end adds"),
        (
            lambda g, x: after(g, "add", convolved(g, x), convolved(g, x)),
            "take_residual",
            "the other product has taken",
        ),
        (
            lambda g, x: convolved(g, after(g, "scale", x, g.number(1.0), bias=1.0)),
            "fold_preceding",
            "padding would not be shifted",
        ),
        (lambda g, x: after(g, "softmax", x), "attention", "does not lie between"),
    ],
)
def test_rule_says_why_it_declined(build, name, reason, device, caplog, tmp_path):
    graph = JsonGraph()
    model = ops.load_model(graph.save(tmp_path, build(graph, graph.input(shape=SHAPE)))).to(device)
    fast, outcomes = optimised(model, caplog)
    assert re.match(f"declined, since .*{reason}", outcomes[name][-1])
    x = torch.randn(2, *SHAPE[1:], device=device)
    with torch.no_grad():
        assert_close(fast(x), model(x))
