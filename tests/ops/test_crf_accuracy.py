"""The CRF on confident, constrained and long sequences, beside a plain recursion in float64."""

import pytest
import torch
from torch.nn.functional import one_hot

from support.harness import evaluate, kernels_run, needs_kernels
from support.sequence_calls import SCORES, labelled, loss, marginals, widened

# The CPU puts a tag in each lane for the first batch, and a sequence for the second.
either_batch = pytest.mark.parametrize("batch", [3, 34])


def plain_losses(tensors):
    """For whole sequences."""
    x, moves, label = (tensors[name] for name in ("potentials", "transition_params", "label"))
    alpha = tensors["start"] + x[:, 0]
    for potentials in x.unbind(1)[1:]:
        alpha = (alpha[..., None] + moves).logsumexp(1) + potentials
    own = x.gather(2, label[..., None]).sum((1, 2)) + moves[label[:, :-1], label[:, 1:]].sum(1)
    own = own + tensors["start"][label[:, 0]] + tensors["stop"][label[:, -1]]
    return (alpha + tensors["stop"]).logsumexp(1) - own


def whole(shape, device):
    return labelled(shape, device) | {"lengths": torch.full(shape[:1], shape[1])}


def assert_within(actual, exact, share_of_largest):
    for got, want in zip(actual, exact, strict=True):
        assert (got.to(want) - want).abs().max() <= share_of_largest * want.abs().max()


def single_changes(tensors):
    """The summed odds of the paths that differ from the label in one step."""
    x, moves, label = (tensors[name] for name in ("potentials", "transition_params", "label"))
    before = torch.cat([tensors["start"].expand_as(x[:, :1]), moves[label[:, :-1]]], 1)
    after = torch.cat([moves.t()[label[:, 1:]], tensors["stop"].expand_as(x[:, :1])], 1)
    scores = before + x + after
    log_odds = scores - scores.gather(2, label[..., None])
    return log_odds.scatter(2, label[..., None], -torch.inf).exp().sum((1, 2))


@either_batch
@pytest.mark.parametrize("lead", [30, 50, 70])
def test_tiny_loss_and_its_gradients_keep_their_digits(lead, batch, route, device):
    tensors = whole((batch, 12, 6), device)
    tensors["potentials"] += lead * one_hot(tensors["label"], 6)
    actual = evaluate(loss, tensors, SCORES, torch.ones_like)
    # Paths with two changes are e^-lead times less likely again.
    exact = evaluate(single_changes, widened(tensors), SCORES, torch.ones_like)
    torch.testing.assert_close(actual[0].double(), exact[0], rtol=2e-5, atol=0)
    assert_within(actual[1:], exact[1:], 2e-5)


@either_batch
def test_loss_is_never_negative(batch, route, device):
    tensors = whole((batch, 20, 4), device)
    leads = torch.linspace(10, 200, batch, device=device)[:, None, None]
    tensors["potentials"] += leads * one_hot(tensors["label"], 4)
    assert not loss(tensors).signbit().any()


@needs_kernels
@pytest.mark.parametrize("batch", [1, 16])
def test_gradient_does_not_drift_over_ten_thousand_steps(batch, device, pytestconfig):
    if batch > 1 and pytestconfig.getoption("kernels"):
        pytest.skip("CUDA has one loop for both, and its emulation is slow")
    tensors = whole((batch, 10_000, 5), device)
    with kernels_run("crf_loss", "crf_loss_backward"):
        actual = evaluate(loss, tensors, SCORES)
    on_cpu = {name: tensor.cpu() for name, tensor in widened(tensors).items()}
    assert_within(actual, evaluate(plain_losses, on_cpu, SCORES), 1e-5)


@either_batch
@pytest.mark.parametrize("forbidden", [-100, -10_000, -torch.inf])
@pytest.mark.parametrize("lead", [0, 80, 150])
def test_forbidden_transitions_and_a_tag_far_ahead(lead, forbidden, batch, route, device):
    """Each tag may stay or go to the next. The leading tags mostly break that rule."""
    tensors = whole((batch, 7, 6), device)
    tags = torch.arange(6, device=device)
    is_forbidden = (tags - tags[:, None]) % 6 > 1
    tensors["transition_params"].masked_fill_(is_forbidden, forbidden)
    tensors["potentials"] += lead * one_hot(tensors["label"], 6)
    tensors["label"] = torch.randint(2, (batch, 7), device=device).cumsum(1) % 6
    exact = evaluate(plain_losses, widened(tensors), SCORES, torch.ones_like)
    assert_within(evaluate(loss, tensors, SCORES, torch.ones_like), exact, 1e-5 + 4e-7 * lead)
    probabilities = exact[1] + one_hot(tensors["label"], 6)
    assert_within([marginals(tensors)], [probabilities], 1e-5 + 4e-7 * lead)


@needs_kernels
@pytest.mark.parametrize("shape", [(70, 9, 5), (21, 4, 40), (6, 3, 300)], ids=str)
def test_a_sequence_does_not_depend_on_its_neighbours(shape, device):
    tensors = labelled(shape, device)
    order = torch.randperm(shape[0], device=device)
    shuffled = tensors | {name: tensors[name][order] for name in ("potentials", "lengths", "label")}
    with kernels_run("crf_loss", "crf_loss_backward"):
        first, second = (
            evaluate(loss, t, SCORES[:1], torch.ones_like) for t in (tensors, shuffled)
        )
    torch.testing.assert_close([result[order] for result in first], second, rtol=0, atol=0)
