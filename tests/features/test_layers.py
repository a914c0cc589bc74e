import copy
import io
import pickle

import pytest
import torch

import torch_paddle_ops as ops
from harness import inputs, kernels_run, over
from table import TABLE

rows_with_layer = over([row for row in TABLE if row.layer])

# A layer that holds a tensor, the tensor's name, other options, and arguments for a call.
HOLDERS = [(ops.nn.LabelSmooth, "prior_dist", {}, (torch.eye(3),))]
HOLDERS += [
    (
        ops.nn.CrossEntropyLoss,
        name,
        {"label_smoothing": 0.1},
        (torch.eye(3), torch.tensor([0, 0, 1])),
    )
    for name in ("weight", "prior_dist")
]
holders = pytest.mark.parametrize(("layer_type", "name", "options", "arguments"), HOLDERS)


def test_every_layer_is_in_the_table():
    assert {row.layer.__name__ for row in TABLE if row.layer} == set(ops.nn.__all__)


@rows_with_layer
def test_layer_and_its_copies_match_the_function(row, device):
    layer, tensors = row.layer(**row.options).to(device), inputs(row, device=device)
    rebuilt = eval(repr(layer), vars(ops.nn))
    rebuilt.load_state_dict(layer.state_dict())
    for variant in (layer, rebuilt, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        with kernels_run(row.kernel_name):
            assert torch.equal(variant(**tensors), row(tensors))


@rows_with_layer
def test_layer_compiles(row, device):
    torch.compiler.reset()
    layer, tensors = row.layer(**row.options), inputs(row, device=device)
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(**tensors), row(tensors))


@holders
def test_held_tensor_follows_to_and_stays_out_of_state_dict(layer_type, name, options, arguments):
    layer = layer_type(**{name: torch.tensor([0.5, 0.25, 0.25])}, **options)
    assert f"{name}=Tensor(3,)" in repr(layer)
    assert not layer.state_dict()
    torch.save(layer, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert torch.equal(loaded(*arguments), layer(*arguments))
    moved = getattr(layer.to("meta", torch.float64), name)
    assert (moved.device.type, moved.dtype) == ("meta", torch.float64)


@holders
def test_held_parameter_is_saved_and_trained(layer_type, name, options, arguments):
    layer = layer_type(**{name: torch.nn.Parameter(torch.rand(3))}, **options)
    assert list(layer.state_dict()) == [name]
    layer(*arguments).sum().backward()
    assert getattr(layer, name).grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("layer", "options", "error"),
    [
        ("ModifiedHuberLoss", {"reduction": "avg"}, ValueError),
        ("MarginRankLoss", {"margin": "1"}, TypeError),
        ("MarginRankingLoss", {"reduction": None}, TypeError),
        ("LabelSmooth", {"epsilon": 2}, ValueError),
        ("LabelSmooth", {"num_classes": 0}, ValueError),
        ("LabelSmooth", {"prior_dist": [0.5, 0.5]}, TypeError),
        ("LabelSmooth", {"prior_dist": torch.ones(2), "num_classes": 3}, ValueError),
        ("ElementwiseSub", {"axis": -2}, ValueError),
        ("ElementwiseSub", {"act": "gelu"}, ValueError),
        ("CrossEntropyLoss", {"label_smoothing": 1.5}, ValueError),
        ("CrossEntropyLoss", {"prior_dist": torch.ones(2)}, ValueError),
        ("CrossEntropyLoss", {"weight": torch.ones(2, 2)}, ValueError),
        ("Hardsigmoid", {"name": 0.2}, TypeError),
        ("Hardsigmoid", {"slope": None}, TypeError),
        ("TemporalShift", {"shift_ratio": 0.5, "seg_num": 2}, ValueError),
        ("Maxout", {"groups": 0}, ValueError),
        ("Maxout", {"axis": 1.0, "groups": 2}, TypeError),
    ],
)
def test_bad_options_fail_in_the_constructor(layer, options, error):
    with pytest.raises(error, match=f"^{layer}: {next(iter(options))} should"):
        getattr(ops.nn, layer)(**options)
