"""Calls of Viterbi and the CRF, with scores of their own for the start and the stop."""

import torch

import torch_paddle_ops as ops
from support.harness import evaluate, kernels_run, reference_route
from support.table.sequences import sequence_inputs

SCORES = ("potentials", "transition_params", "start", "stop")


def loss(tensors, reduction="none"):
    return ops.crf_loss(**tensors, include_bos_eos_tag=False, reduction=reduction)


def decode(tensors):
    given = {name: tensor for name, tensor in tensors.items() if name != "label"}
    return ops.viterbi_decode(**given, include_bos_eos_tag=False)


def marginals(tensors):
    given = {name: tensor for name, tensor in tensors.items() if name != "label"}
    return ops.crf_marginals(**given, include_bos_eos_tag=False)


def widened(tensors):
    return {name: t.double() if name in SCORES else t for name, t in tensors.items()}


def kernel_arguments(tensors):
    return [tensors[name] for name in (*SCORES, "lengths")]


def labelled(shape, device, scale=1.0, dtype=torch.float32):
    tensors = sequence_inputs(shape, ends=True) | {"label": torch.randint(shape[2], shape[:2])}
    return {
        n: (t * scale).to(device, dtype) if n in SCORES else t.to(device)
        for n, t in tensors.items()
    }


def tied(shape, device, dtype=torch.float32, specials=()):
    """Arguments for decoding, with so few distinct scores that most maxima are ties."""

    def make(size):
        scores = torch.randint(-2, 3, size) / 10  # whose sums round, so that their order matters
        for value in specials:
            scores[torch.rand(size) < (0.3 if value == -torch.inf else 0.02)] = value
        return scores.to(device, dtype)

    return sequence_inputs(shape, ends=True, make=make)


def assert_matches_float64(tensors, route="kernel", **tolerance):
    with kernels_run(*["crf_loss", "crf_loss_backward"] * (route == "kernel")):
        actual = evaluate(loss, tensors, SCORES)
    with reference_route():
        expected = evaluate(loss, widened(tensors), SCORES)
    torch.testing.assert_close(actual, expected, check_dtype=False, equal_nan=True, **tolerance)
    return actual
