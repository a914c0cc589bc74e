"""Stores what users may keep, and the public signatures, for test_stored_formats.py.

Run it once for a new format, with that commit's package importable: `record.py <version>`.
"""

import inspect
import sys
from pathlib import Path

import torch

import torch_paddle_ops as ops


def public_callables():
    functions = {name: getattr(ops, name) for name in ops.__all__ if name != "nn"}
    layers = {f"nn.{name}": getattr(ops.nn, name) for name in ops.nn.__all__}
    return functions | layers | {f"{name}.forward": cls.forward for name, cls in layers.items()}


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind.name, None if p.default is p.empty else repr(p.default)) for p in parameters
    ]


def layer_calls():
    """The name of each layer, its options, and arguments for a call."""
    x, y, label = torch.randn(4, 6), torch.rand(4) + 1, torch.tensor([0, 5, 2, 1])
    sign, weight, prior = x.sign().flip(0), torch.rand(6), torch.rand(6).softmax(0)
    return [
        ("CrossEntropyLoss", {"ignore_index": 2, "reduction": "sum"}, (x, label)),
        (
            "CrossEntropyLoss",
            {"weight": weight, "prior_dist": prior, "label_smoothing": 0.2},
            (x, label),
        ),
        ("CrossEntropyLoss", {"weight": torch.nn.Parameter(weight)}, (x, label)),
        *(
            (f"Elementwise{name}", {"axis": 0, "act": "tanh"}, (x, y))
            for name in ("Add", "Sub", "Mul", "Div")
        ),
        ("Hardsigmoid", {"slope": 0.2, "offset": 0.4}, (x,)),
        ("LabelSmooth", {"epsilon": 0.3, "prior_dist": prior, "num_classes": 6}, (label,)),
        ("LabelSmooth", {"prior_dist": torch.nn.Parameter(prior)}, (x,)),
        ("MarginRankLoss", {"margin": 0.5}, (sign, x, x.flip(1))),
        ("MarginRankingLoss", {"margin": 0.5, "reduction": "none"}, (x, x[0], sign)),
        ("Maxout", {"groups": 3}, (x,)),
        ("ModifiedHuberLoss", {"reduction": "sum"}, (x, sign)),
        ("TemporalShift", {"seg_num": 2, "shift_ratio": 0.34}, (x[..., None, None],)),
    ]


def program(x, label):
    """Every function that no layer calls, and a few that one does."""
    p = ops.hardsigmoid(ops.elementwise_mul(x, x[:, 0], 0), 0.1)
    return ops.log_loss(p, label) + ops.sigmoid_focal_loss(x, label) + ops.maxout(x, 6)


def record():
    layers = []
    for name, options, arguments in layer_calls():
        layer = getattr(ops.nn, name)(**options)
        layers.append(
            {
                "name": name,
                "options": options,
                "layer": layer,
                "graph": torch.fx.symbolic_trace(layer),
                "state_dict": layer.state_dict(),
                "arguments": arguments,
                "output": layer(*arguments).detach(),
            }
        )
    arguments = torch.randn(4, 6), torch.rand(4, 6).round()
    graph = torch.fx.symbolic_trace(program)
    return {
        "layers": layers,
        "program": {"graph": graph, "arguments": arguments, "output": program(*arguments)},
        "signatures": {name: parameters_of(f) for name, f in public_callables().items()},
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(record(), Path(__file__).with_name(f"format-{sys.argv[1]}.pt"))
