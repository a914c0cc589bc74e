"""Calls that work, but were probably meant otherwise, name the cause: eagerly and compiled."""

import inspect
import warnings

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import inputs, over
from support.table import TABLE
from torch_paddle_ops._core import warning


@pytest.fixture(params=["eager", "fullgraph"])
def run(request):
    torch.compiler.reset()
    if request.param == "eager":
        return lambda call: call()
    return lambda call: torch.compile(call, fullgraph=True, backend="aot_eager")()


def our_warnings(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call()
    names = (*ops.__all__, *ops.nn.__all__)
    return result, [w for w in caught if str(w.message).partition(":")[0] in names]


def parameters(function):
    return inspect.signature(function).parameters


NAMED = list({row.function: row for row in TABLE if "name" in parameters(row.function)}.values())
VALUES = {"reduction": "mean", "data_format": "NHWC", "act": "relu"}


@over(NAMED)
def test_option_that_lands_in_name(row, run):
    tensors = inputs(row)
    misplaced = {0.5: "got a float; pass the option"}
    misplaced |= {v: f"pass {o}='{v}'" for o, v in VALUES.items() if o in parameters(row.function)}
    for name, advice in misplaced.items():
        torch.compiler.reset()
        with pytest.warns(
            UserWarning, match=f"^{row.function.__name__}: name is ignored.*{advice}"
        ):
            result = run(lambda name=name: row.function(**tensors, **row.options, name=name))
        torch.testing.assert_close(result, row(tensors))


@over(NAMED)
def test_real_name_is_quiet_and_a_warning_points_at_the_caller(row):
    def call(name):
        return our_warnings(lambda: row.function(**inputs(row), **row.options, name=name))[1]

    assert not call("head")
    assert [caught.filename for caught in call(True)] == [__file__]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: ops.nn.TemporalShift(2, 0.25, "NHWC"), "data_format='NHWC'"),
        (lambda: ops.nn.MarginRankingLoss(name="sum"), "reduction='sum'"),
        (lambda: ops.nn.CrossEntropyLoss(name=0.1), "got a float"),
        (lambda: ops.nn.Maxout(2, 1, 3), "got a int"),
    ],
)
def test_option_that_lands_in_the_name_of_a_layer(make, advice):
    with pytest.warns(UserWarning, match=advice):
        make()


both_losses = pytest.mark.parametrize("loss", [ops.cross_entropy, ops.softmax_with_cross_entropy])


@both_losses
def test_integer_label_read_as_a_distribution(loss, run):
    x, label = torch.zeros(2, 3), torch.tensor([[0, 2, -100], [1, 1, 2]])
    with pytest.warns(UserWarning, match=f"^{loss.__name__}: an integer label.*soft_label=True"):
        result = run(lambda: loss(x, label))
    assert result.mean().item() == pytest.approx(-47 * torch.tensor(3.0).log().item())
    assert not our_warnings(lambda: run(lambda: loss(x, label, soft_label=True)))[1]
    assert not our_warnings(lambda: run(lambda: loss(x, label.float())))[1]


@both_losses
@pytest.mark.parametrize("label", [[0, 0], [[0], [0]], [[1.0], [0.0]]], ids=str)
def test_one_class(loss, label, run):
    x, label = torch.ones(2, 1), torch.tensor(label)
    with pytest.warns(UserWarning, match=f"^{loss.__name__}: there is only one class.*binary"):
        assert (run(lambda: loss(x, label)) == 0).all()


def test_margin_rank_loss_in_torchs_order(run, monkeypatch):
    monkeypatch.setattr(warning, "_already_given", set())
    left, right, label = torch.ones(3, requires_grad=True), torch.zeros(3), torch.ones(3)
    assert not our_warnings(lambda: run(lambda: ops.margin_rank_loss(label, left, right)))[1]
    with pytest.warns(UserWarning, match="call margin_ranking_loss"):
        run(lambda: ops.margin_rank_loss(left, right, label))
    assert not our_warnings(lambda: ops.margin_rank_loss(left, right, label))[1]
