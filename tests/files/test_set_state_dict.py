"""set_state_dict's reports. test_live_paddle.py compares the converted layers with Paddle's."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import torch_paddle_ops as ops

pytestmark = pytest.mark.host
SQUARE = torch.tensor([[1.0, 2], [3, 4]])


def model_and_state():
    model = nn.Sequential(
        nn.Linear(2, 2), nn.BatchNorm1d(2), ops.nn.CrossEntropyLoss(torch.ones(2))
    )
    names = ["0.bias", "1.weight", "1.bias", "1._mean", "1._variance"]
    return model, {"0.weight": SQUARE} | {name: torch.rand(2) for name in names}


def test_converts_by_type_and_leaves_the_state_alone():
    model, state = model_and_state()
    state["0.bias"] = np.array([5.0, 6.0])
    before, weight = copy.deepcopy(state), model[0].weight
    assert ops.set_state_dict(model, state) == ([], [])
    assert model[0].weight is weight and torch.equal(weight, SQUARE.T)
    assert torch.equal(model[1].running_var, state["1._variance"])
    assert model[0].bias.tolist() == [5, 6]
    torch.testing.assert_close(state, before)
    ops.set_state_dict(table := nn.Embedding(2, 2), {"weight": SQUARE})
    assert torch.equal(table.weight, SQUARE)


def test_every_problem_is_reported_and_nothing_changes():
    model, state = model_and_state()
    before = copy.deepcopy(model.state_dict())
    del state["1.bias"]
    state |= {"0.bias": torch.ones(3), "1.weight": "text", "head.weight": SQUARE}
    with pytest.raises(RuntimeError) as caught:
        ops.set_state_dict(model, state)
    assert str(caught.value).split("\n  ")[1:] == [
        "'0.bias' should have shape (2,), but has (3,)",
        "'1.weight' should be a tensor, but is a str",
        "'1.bias' is missing",
        "'head.weight' is unexpected",
    ]
    with pytest.raises(RuntimeError, match="should have shape"):
        ops.set_state_dict(model, state, strict=False)
    torch.testing.assert_close(model.state_dict(), before)


def test_without_strict_the_rest_is_loaded():
    model, _ = model_and_state()
    result = ops.set_state_dict(model[0], {"weight": SQUARE, "other": SQUARE}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["bias"], ["other"])
    assert torch.equal(model[0].weight, SQUARE.T)


def tied(words, padding_idx=None, by_data=False):
    model = nn.ModuleDict(
        {"h": nn.Linear(2, words, False), "e": nn.Embedding(words, 2, padding_idx)}
    )
    if by_data:
        model.h.weight.data = model.e.weight.data
    else:
        model.h.weight = model.e.weight
    return model


@pytest.mark.parametrize("words", [2, 5])
@pytest.mark.parametrize("by_data", [False, True])
def test_tied_head_holds_the_embedding(words, by_data):
    weight = torch.randn(words, 2)
    weight[0, 0] = torch.nan
    for state in (
        {"e.weight": weight},
        {"h.weight": weight},
        {"e.weight": weight, "h.weight": weight},
        {"e.weight": weight, "h.weight": weight.T},
    ):
        model = tied(words, by_data=by_data)
        assert ops.set_state_dict(model, state) == ([], [])
        torch.testing.assert_close(model.h.weight.data, weight, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(RuntimeError, match="are one tensor in the module, but differ in the state"):
        ops.set_state_dict(model, {"e.weight": weight, "h.weight": weight + 1})
    assert ops.set_state_dict(model, {}, strict=False).missing_keys == ["h.weight", "e.weight"]


def test_padding_row_is_zeroed_unless_another_layer_reads_it():
    state = {"weight": torch.ones(3, 2)}
    ops.set_state_dict(table := nn.Embedding(3, 2, padding_idx=-1), state)
    assert table.weight.tolist() == [[1, 1], [1, 1], [0, 0]]
    assert state["weight"].all()
    with pytest.raises(RuntimeError, match=r"would change the other layer.*ids != padding_idx"):
        ops.set_state_dict(tied(3, padding_idx=2), {"e.weight": state["weight"]})
    assert ops.set_state_dict(tied(3, padding_idx=2), {"e.weight": table.weight}) == ([], [])


def test_weight_norm_of_a_pruned_filter_is_zero():
    conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(1, 2, 1, bias=False))
    ops.set_state_dict(
        conv, {"weight_g": torch.ones(2), "weight_v": torch.tensor([[[0.0]], [[-3]]])}
    )
    assert conv.weight.flatten().tolist() == [0, -1]


def test_weight_norm_keeps_its_parts_where_the_dims_correspond():
    linear = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2, bias=False), dim=1)
    state = {"g": torch.tensor([5.0, -6]), "v": SQUARE}
    names = {"g": "parametrizations.weight.original0", "v": "parametrizations.weight.original1"}
    for rename in (names, {"g": "weight_g", "v": "weight_v"}):
        ops.set_state_dict(linear, state, rename=rename)
        assert linear.parametrizations.weight.original0.tolist() == [[5, -6]]
        assert torch.equal(linear.parametrizations.weight.original1, SQUARE.T)


def test_weight_norm_that_was_converted_by_hand_is_left_alone():
    source, target = (nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)) for _ in range(2))
    ops.set_state_dict(target, source.state_dict())
    assert torch.equal(target.weight, source.weight)


def test_exact_path_wins_in_norm_dims_and_wildcards_must_agree():
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2, bias=False)))
    state = {"0.weight_g": torch.tensor([5.0, 10]), "0.weight_v": torch.tensor([[3.0, 4], [0, 1]])}
    ops.set_state_dict(model, state, norm_dims={"*": 1, "0": 0})
    torch.testing.assert_close(model[0].weight, torch.tensor([[3.0, 0], [4, 10]]))
    with pytest.raises(RuntimeError, match=r"gives the layer '0' the dims \[0, 1\]"):
        ops.set_state_dict(model, state, norm_dims={"*": 1, "?": 0})


class Subclass(nn.Linear):
    pass


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("capture", ["export", "trace", "script"])
def test_square_weight_whose_layer_has_lost_its_type_is_refused(capture):
    if capture == "script" and not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    captures = {
        "export": lambda model: torch.export.export(model, (SQUARE,)).module(),
        "trace": torch.fx.symbolic_trace,
        "script": lambda model: torch.jit.script(model),
    }
    model = captures[capture](nn.Sequential(Subclass(2, 2, bias=False)))
    with pytest.raises(RuntimeError, match="load it before scripting, tracing or exporting"):
        ops.set_state_dict(model, {"0.weight": SQUARE})
    ops.set_state_dict(model, {"0.weight": SQUARE}, compat_linears=["0"])
    assert torch.equal(model(torch.eye(2)), SQUARE.T)


def test_wrappers_own_prefix_still_works_and_an_attribute_named_module_is_kept():
    linear = nn.Linear(2, 2, bias=False)
    for model in (nn.DataParallel(linear), nn.ModuleDict({"module": linear})):
        nn.init.zeros_(linear.weight)
        ops.set_state_dict(model, {"module.weight": SQUARE})
        assert torch.equal(linear.weight, SQUARE.T)
    assert ops.set_state_dict(model, {"weight": SQUARE}, strict=False).unexpected_keys == ["weight"]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"compat_linears": ["hed"]}, RuntimeError, "the path 'hed' matches no Linear"),
        ({"norm_dims": {"": 1}}, RuntimeError, "the path '' matches no layer with a weight norm"),
        ({"compat_linears": True}, TypeError, "compat_linears should be a list of paths"),
        ({"norm_dims": 1}, TypeError, "norm_dims should be a dict"),
    ],
)
def test_bad_keywords(keywords, error, message):
    with pytest.raises(error, match=message):
        ops.set_state_dict(nn.Linear(2, 2, bias=False), {"weight": SQUARE}, **keywords)


@pytest.mark.parametrize("as_function", [False, True])
def test_rename(as_function):
    model, state = model_and_state()
    state |= {"fc.w": state.pop("0.weight"), "mean": state.pop("1._mean"), "step": 3}
    names = {"fc.w": "0.weight", "mean": "1.running_mean", "step": None}
    ops.set_state_dict(model, state, rename=(lambda k: names.get(k, k)) if as_function else names)
    assert torch.equal(model[0].weight, SQUARE.T) and torch.equal(
        model[1].running_mean, state["mean"]
    )
    with pytest.raises(RuntimeError, match=r"more than one key is renamed to '0\.bias'"):
        ops.set_state_dict(model, state, rename=names | {"step": "0.bias"})


@pytest.mark.parametrize(
    ("module", "state", "message"),
    [
        (nn.InstanceNorm1d(2), {"scale": torch.ones(2)}, "affine=True"),
        (nn.Linear(2, 3, bias=False), {"weight": torch.ones(3, 2)}, r"shape \(2, 3\)"),
        (nn.Linear(2, 2, bias=False, device="meta"), {"weight": SQUARE}, "to_empty"),
        (nn.PReLU(), {"model": {"_weight": SQUARE}, "epoch": 3}, r"pass state\['model'\]"),
        (nn.PReLU(), {"_weight": np.array([16256], np.uint16)}, "floating, but is uint16"),
    ],
)
def test_advice(module, state, message):
    with pytest.raises(RuntimeError, match=message):
        ops.set_state_dict(module, state)


def test_path_in_place_of_a_state():
    with pytest.raises(TypeError, match=r"load\(path\)"):
        ops.set_state_dict(nn.Linear(2, 2), "model.pdparams")


def test_layers_are_found_inside_wrappers():
    model, state = model_and_state()
    linear, model[0] = model[0], checkpoint_wrapper(model[0])
    ops.set_state_dict(checkpoint_wrapper(model), state)
    assert torch.equal(linear.weight, SQUARE.T)
    normed = nn.utils.spectral_norm(nn.Linear(2, 2))
    ops.set_state_dict(normed, {"weight_orig": SQUARE}, strict=False)
    assert torch.equal(normed.weight_orig, SQUARE.T)


def test_key_that_a_hook_has_moved_is_refused():
    def move(module, state, *_):
        state["old.weight"] = state.pop("weight")

    linear = nn.Linear(2, 2, bias=False)
    linear.register_state_dict_post_hook(move)
    with pytest.raises(RuntimeError, match="names no submodule"):
        ops.set_state_dict(linear, {"old.weight": SQUARE})


def test_rename_to_the_joined_projection():
    attention, qkv = nn.MultiheadAttention(2, 1), torch.rand(2, 6)
    ops.set_state_dict(attention, {"qkv": qkv}, rename={"qkv": "in_proj_weight"}, strict=False)
    assert torch.equal(attention.in_proj_weight, qkv.T)
