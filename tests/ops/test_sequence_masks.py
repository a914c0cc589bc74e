"""Masks, marginals, token_mean and padding_value, beside the sum over every path."""

import itertools

import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import bad_arguments, evaluate, rejects_label
from support.sequence_calls import SCORES, decode, labelled, loss, marginals

STEPS, TAGS = 4, 3


def with_every_mask(device, repeats=1):
    """Skipped steps hold values that would spoil any result."""
    mask = torch.tensor(list(itertools.product([False, True], repeat=STEPS)), device=device)
    mask = mask.repeat(repeats, 1) if repeats else mask[[0, 5, 6, 9, 11, 15]]
    tensors = labelled((len(mask), STEPS, TAGS), device, dtype=torch.float64)
    tensors["potentials"].masked_fill_(~mask[..., None], torch.nan)
    tensors["label"].masked_fill_(~mask, -100)
    return tensors | {"lengths": None, "mask": mask}


def every_path(tensors, b):
    """The paths of one sequence, with -1 at a skipped step, and their scores."""
    steps = tensors["mask"][b].nonzero()[:, 0]
    tags = torch.tensor(list(itertools.product(range(TAGS), repeat=len(steps)))).to(steps)
    scores = tensors["potentials"][b, steps, tags].sum(1)
    if len(steps):
        scores = scores + tensors["transition_params"][tags[:, :-1], tags[:, 1:]].sum(1)
        scores = scores + tensors["start"][tags[:, 0]] + tensors["stop"][tags[:, -1]]
    return tags.new_full((len(tags), STEPS), -1).index_copy(1, steps, tags), scores


def losses_by_counting(tensors):
    losses = []
    for b, label in enumerate(tensors["label"].clamp(min=-1)):
        paths, scores = every_path(tensors, b)
        losses.append(-scores.log_softmax(0)[(paths == label).all(1)])
    return torch.cat(losses)


def gradients(function, tensors):
    fixed = {name: tensors[name] for name in tensors if name not in SCORES}
    return evaluate(
        lambda scores: function(scores | fixed), {n: tensors[n] for n in SCORES}, SCORES
    )


@pytest.mark.parametrize("repeats", [0, 2], ids=["few sequences", "many"])
def test_against_every_path(repeats, route, device):
    tensors = with_every_mask(device, repeats)
    torch.testing.assert_close(gradients(loss, tensors), gradients(losses_by_counting, tensors))
    with torch.inference_mode():
        probabilities = marginals(tensors)
    best_scores, best_paths = decode(tensors | {"padding_value": -1})
    for b in range(len(best_paths)):
        paths, scores = every_path(tensors, b)
        has_tag = paths[..., None] == torch.arange(TAGS, device=device)
        expected = (scores.softmax(0)[:, None, None] * has_tag).sum(0)
        torch.testing.assert_close(probabilities[b], expected)
        torch.testing.assert_close(best_scores[b], scores.max())
        assert best_paths[b].equal(paths[scores.argmax()])


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float16], ids=str)
def test_mask_of_zeros_and_ones_anywhere(dtype, route, device):
    tensors = with_every_mask(device, 0)
    given = tensors | {"mask": tensors["mask"].to("cpu", dtype).t().contiguous().t()}
    for call in (loss, marginals, decode):
        torch.testing.assert_close(call(given), call(tensors), rtol=0, atol=0)


def test_mask_of_prefixes_is_lengths(route, device):
    tensors = labelled((5, 6, 20), device)
    mask = torch.arange(6, device=device) < tensors["lengths"][:, None]
    masked = tensors | {"lengths": None, "mask": mask}
    torch.testing.assert_close(gradients(loss, masked), gradients(loss, tensors))
    torch.testing.assert_close(marginals(masked), marginals(tensors))
    padded = [decode(given | {"padding_value": -100}) for given in (masked, tensors)]
    torch.testing.assert_close(*padded)
    assert (padded[1][1] == -100).equal(~mask)


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 2)], ids=str)
def test_no_steps_at_all(shape, route, device):
    tensors = labelled(shape, device) | {"lengths": None, "mask": torch.zeros(shape[:2]).bool()}
    assert all(not result.any() for result in gradients(lambda t: loss(t, "token_mean"), tensors))
    assert marginals(tensors).equal(torch.zeros(shape, device=device))
    assert decode(tensors | {"padding_value": 7})[1].equal(torch.full(shape[:2], 7, device=device))


def test_token_mean(route, device):
    for tensors in (with_every_mask(device), labelled((4, 5, 3), device)):
        steps = tensors.get("mask", tensors["lengths"]).sum()
        torch.testing.assert_close(
            gradients(lambda t: loss(t, "token_mean"), tensors),
            gradients(lambda t, steps=steps: loss(t, "sum") / steps, tensors),
        )


def test_token_mean_of_halves_whose_sum_overflows(route, device):
    tensors = labelled((4, 50, 2), device, 0, torch.float16) | {"lengths": torch.full((4,), 50)}
    tensors["potentials"][..., 0], tensors["label"][:] = 1000, 1
    assert loss(tensors, "token_mean").item() == 1000


@pytest.mark.parametrize("batch", [2, 40])
def test_marginals_are_zero_without_a_possible_path(batch, route, device):
    tensors = labelled((batch, 3, 4), device) | {"lengths": torch.full((batch,), 3)}
    tensors["potentials"][0, 1] = -torch.inf
    result = marginals(tensors | {"potentials": tensors["potentials"].requires_grad_()})
    assert not result.requires_grad and not result[0].any()
    torch.testing.assert_close(result[1].sum(1), ones(3, device=device))


@pytest.mark.parametrize("repeats", [0, 2], ids=["few sequences", "many"])
def test_bad_label_at_a_true_step(repeats, route, device):
    tensors = with_every_mask(device, repeats)
    tensors["label"][-1, 2] = 3
    with rejects_label(device, IndexError, "from 0 to 2, but got 3"):
        loss(tensors)


@pytest.mark.host
def test_additive_mask_is_refused():
    with pytest.raises(ValueError, match="mask should hold 0 or 1, but got -10000"):
        ops.crf_marginals(ones(1, 2, 2), ones(2, 2), None, mask=torch.tensor([[0, -1e4]]))


SOME, LENGTHS, MASK = (ones(2, 3, 4), ones(4, 4)), torch.tensor([1, 2]), ones(2, 3).bool()
test_bad_arguments = bad_arguments(
    (ops.crf_marginals, (*SOME, None), {}, ValueError, "lengths and mask .* neither"),
    (ops.crf_loss, (*SOME, LENGTHS, MASK), {"mask": MASK}, ValueError, "lengths and mask .* both"),
    (ops.viterbi_decode, (*SOME, None), {"mask": MASK.t()}, ValueError, r"shape \(2, 3\)"),
    (ops.viterbi_decode, (*SOME, MASK), {}, TypeError, "a mask goes to mask="),
    (ops.viterbi_decode, (*SOME, MASK.long()), {}, ValueError, "a mask goes to mask="),
    (ops.viterbi_decode, (*SOME, LENGTHS), {"padding_value": 0.5}, TypeError, "padding_value"),
    (ops.crf_loss, (*SOME, LENGTHS, MASK), {"reduction": "tokens"}, ValueError, "token_mean"),
)
