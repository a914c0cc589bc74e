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


def test_tied_weight_that_is_saved_once_is_not_overwritten():
    model = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    assert ops.set_state_dict(model, {"0.weight": SQUARE}, strict=False).missing_keys == [
        "1.weight"
    ]
    assert torch.equal(model[1].weight, SQUARE)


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
