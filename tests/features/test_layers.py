import copy
import io
import itertools
import pickle
import warnings

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import inputs, kernels_run, over
from support.table import TABLE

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
    # These hold some of a row's tensors.
    tested_apart = {"DeformConv2D", "LinearChainCrf", "ViterbiDecoder"}
    tested_apart |= {"PPYOLOELoss", "MultiClassNMS", "MatrixNMS"}  # and these give several results
    assert {row.layer.__name__ for row in TABLE if row.layer} == set(ops.nn.__all__) - tested_apart


@rows_with_layer
def test_layer_and_its_copies_match_the_function(row, device):
    layer, tensors = row.layer(**row.options).to(device), inputs(row, device=device)
    rebuilt = eval(repr(layer), vars(ops.nn))
    rebuilt.load_state_dict(layer.state_dict())
    for variant in (layer, rebuilt, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        with kernels_run(row.kernel_name):
            assert torch.equal(variant(**tensors), row(tensors))


@pytest.mark.parametrize(
    ("name", "kind"), [("multiclass_nms", ops.nn.MultiClassNMS), ("matrix_nms", ops.nn.MatrixNMS)]
)
def test_nms_layer_matches_the_function(name, kind, device):
    row = next(row for row in TABLE if row.name == name)
    layer, tensors = kind(**row.options), inputs(row, device=device)
    for variant in (layer, eval(repr(layer), vars(ops.nn)), pickle.loads(pickle.dumps(layer))):
        with kernels_run(row.kernel_name):
            torch.testing.assert_close(variant(**tensors), row(tensors), rtol=0, atol=0)


@rows_with_layer
def test_layer_compiles(row, device):
    torch.compiler.reset()
    layer, tensors = row.layer(**row.options), inputs(row, device=device)
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(**tensors), row(tensors))


@holders
def test_held_tensor_follows_to_and_is_saved(layer_type, name, options, arguments):
    layer = layer_type(**{name: torch.tensor([0.5, 0.25, 0.25])}, **options)
    assert f"{name}=Tensor(3,)" in repr(layer)
    assert list(layer.state_dict()) == [name]
    torch.save(layer, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert torch.equal(loaded(*arguments), layer(*arguments))
    moved = getattr(layer.to("meta", torch.float64), name)
    assert (moved.device.type, moved.dtype) == ("meta", torch.float64)


@holders
@pytest.mark.filterwarnings("error")
def test_pickle_names_only_the_layer_and_still_takes_any_checkpoint(
    layer_type, name, options, arguments
):
    layer = layer_type(**{name: torch.tensor([0.5, 0.25, 0.25])}, **options)
    torch.save(layer, saved := io.BytesIO())
    with torch.serialization.safe_globals([layer_type]):
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    for variant in (layer, loaded, copy.deepcopy(layer), copy.copy(layer)):
        for assign in (False, True):
            variant.load_state_dict({}, strict=True, assign=assign)
            assert getattr(variant, name).tolist() == [0.5, 0.25, 0.25]


def on_meta(layer_type, name, options, values_too):
    values = torch.tensor([0.5, 0.25, 0.25])
    with torch.device("meta"):
        layer = layer_type(**{name: values.to("meta") if values_too else values}, **options)
    return torch.nn.Sequential(layer).to_empty(device="cpu")


@holders
@pytest.mark.filterwarnings("error")
def test_layer_built_on_meta_loads_its_values(layer_type, name, options, arguments):
    trained = torch.nn.Sequential(layer_type(**{name: torch.tensor([0.2, 0.3, 0.5])}, **options))
    model = on_meta(layer_type, name, options, values_too=True)
    model.load_state_dict(trained.state_dict())
    model.load_state_dict({})
    assert torch.equal(model[0](*arguments), trained[0](*arguments))


@holders
def test_checkpoint_without_them_keeps_the_constructors(layer_type, name, options, arguments):
    model = on_meta(layer_type, name, options, values_too=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.load_state_dict({}, strict=True)
    assert getattr(model[0], name).tolist() == [0.5, 0.25, 0.25]
    with pytest.warns(UserWarning, match=f"no '0.{name}', and {name} was on the meta device"):
        on_meta(layer_type, name, options, values_too=True).load_state_dict({}, strict=True)


@holders
def test_layer_without_them_passes_over_the_key(layer_type, name, options, arguments):
    model, state = torch.nn.Sequential(layer_type(**options)), {f"0.{name}": torch.ones(3)}
    with pytest.warns(UserWarning, match=f"passing over '0.{name}'"):
        model.load_state_dict(state, strict=True)
    assert getattr(model[0], name) is None
    assert list(state) == [f"0.{name}"]
    with pytest.raises(RuntimeError, match="Unexpected key"):
        model.load_state_dict({"0.other": torch.ones(3)})


def test_checkpoints_pass_both_ways_with_torchs_layer():
    for source, target in itertools.permutations(
        [ops.nn.CrossEntropyLoss, torch.nn.CrossEntropyLoss]
    ):
        saved, layer = source(torch.rand(5)), target(torch.ones(5))
        layer.load_state_dict(saved.state_dict(), strict=True)
        assert torch.equal(layer.weight, saved.weight)


def test_target_is_another_name_for_label():
    x, y, layer = torch.randn(4, 5), torch.tensor([0, 4, 2, 1]), ops.nn.CrossEntropyLoss()
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    for loss in (ops.cross_entropy, layer, compiled, torch.fx.symbolic_trace(layer)):
        assert torch.equal(loss(x, target=y), loss(x, y))
    with pytest.raises(TypeError, match="target is another name for label, but got both"):
        layer(x, y, target=y)
    with pytest.raises(TypeError, match="label should be a Tensor, but got NoneType"):
        layer(x)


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
