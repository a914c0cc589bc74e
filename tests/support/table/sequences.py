"""viterbi_decode, crf_loss and crf_marginals."""

import math

import numpy as np
import torch

import torch_paddle_ops as ops

from .row import EVERY_FEATURE, Row, normal


def plain_viterbi(potentials, transition_params, lengths, include_bos_eos_tag=True, **ends):
    moves = transition_params.numpy()
    start, stop = (ends[name].numpy() if name in ends else 0 for name in ("start", "stop"))
    start, stop = (moves[-1], moves[-2]) if include_bos_eos_tag else (start, stop)
    scores = potentials.new_zeros(len(lengths))
    paths = torch.zeros(len(lengths), max(lengths.tolist(), default=0), dtype=torch.int64)
    for b, length in enumerate(lengths.tolist()):
        if length == 0:
            continue
        best, pointers = start + potentials[b, 0].numpy(), []
        for step in potentials[b, 1:length].numpy():
            pointers.append((best[:, None] + moves).argmax(0))
            best = (best[:, None] + moves).max(0) + step
        path = [np.argmax(best + stop)]
        for pointer in reversed(pointers):
            path.insert(0, pointer[path[0]])
        scores[b], paths[b, :length] = float(np.max(best + stop)), torch.tensor(path)
    return scores, paths


def sequence_inputs(shape, ends, make=normal):
    """The last sequence is whole, and the others have any length."""
    batch, steps, tags = shape
    tensors = {"potentials": make(shape), "transition_params": make((tags, tags))}
    tensors["lengths"] = torch.randint(steps + 1, (batch,))
    tensors["lengths"][-1:] = steps
    return tensors | {name: make((tags,)) for name in ("start", "stop") * ends}


def viterbi_row(ends):
    return Row(
        f"viterbi_decode{'-ends' * ends}",
        ops.viterbi_decode,
        # In quarters, every sum is exact and ties are common.
        lambda shape: sequence_inputs(shape, ends, lambda s: (normal(s) * 4).round() / 4),
        {"include_bos_eos_tag": not ends},
        features=frozenset({"autocast", "subclass"}),
        shapes=((4, 6, 3), (1, 1, 2), (3, 9, 37), (70, 3, 9), (2, 3, 270)),
        oracle=plain_viterbi,
        on_host=("lengths",),
        keeps_layout=False,
        syncs=True,
    )


def crf_terms(tensors, upstream, **_):
    """A gradient is a sum of probabilities, less one of counts."""
    sizes = dict.fromkeys(("potentials", "start", "stop", "transition_params"), math.inf)
    return sizes | {"output": math.inf}


def crf_inputs(shape, ends, masked=False):
    batch, *middle, tags = shape
    shape = (batch, min(math.prod(middle), 7), min(max(tags, 2), 40))
    tensors = sequence_inputs(shape, ends)
    if masked:
        del tensors["lengths"]
        tensors["mask"] = torch.rand(shape[:2]) < 0.7
    return tensors


def crf_row(reduction, ends, masked=False):
    def make(shape):
        tensors = crf_inputs(shape, ends, masked)
        batch, steps, tags = tensors["potentials"].shape
        return tensors | {"label": torch.randint(tags, (batch, steps))}

    extras = ("transition_params", *("start", "stop") * ends)
    return Row(
        f"crf_loss-{reduction}",
        ops.crf_loss,
        make,
        {"include_bos_eos_tag": not ends, "reduction": reduction}
        | ({"lengths": None} if masked else {}),
        features=EVERY_FEATURE,
        terms=crf_terms,
        grads=("potentials", *extras),
        labels=("label",),
        shared=extras,
        on_host=() if masked else ("lengths",),
        is_loss=True,
        loss_a_sample=True,
        min_rank=3,
        keeps_layout=False,
        compiles_to_kernel_from=0,
    )


MARGINALS = Row(
    "crf_marginals",
    ops.crf_marginals,
    lambda shape: crf_inputs(shape, ends=True),
    {"include_bos_eos_tag": False},
    features=EVERY_FEATURE,
    terms=crf_terms,
    shared=("transition_params", "start", "stop"),
    on_host=("lengths",),
    is_loss=True,
    min_rank=3,
    keeps_layout=False,
    compiles_to_kernel_from=0,
)
ROWS = [viterbi_row(False), viterbi_row(True), MARGINALS, crf_row("none", True)]
ROWS += [crf_row("sum", False), crf_row("token_mean", False, masked=True)]
