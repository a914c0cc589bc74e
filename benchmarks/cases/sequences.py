"""viterbi_decode and crf_loss, on whole sequences, so that no peer needs a mask."""

import functools
import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_paddle_ops as ops

from .case import Case, Fit, Shape

SHAPES = [(32, 128, 57), (256, 64, 9), (1, 512, 200)]


def sequence_inputs(shape: Shape) -> list[Tensor]:
    batch, steps, tags = shape
    return [torch.randn(shape), torch.randn(tags, tags), torch.full((batch,), steps)]


def with_pointers(x: Tensor, moves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    (best, *steps), pointers, into = x.unbind(1), [], moves.T.contiguous()
    for step in steps:
        best, pointer = (best[:, None] + into).max(2)
        best = best + step
        pointers.append(pointer)
    score, *path = best.max(1, keepdim=True)
    for pointer in reversed(pointers):
        path.append(pointer.gather(1, path[-1]))
    return score[:, 0], torch.cat(path[::-1], 1)


def without_pointers(x: Tensor, moves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    (first, *steps), into = x.unbind(1), moves.T.contiguous()
    bests = [first]
    for step in steps:
        bests.append((bests[-1][:, :, None] + moves).amax(1).add_(step))
    score, *path = bests.pop().max(1)
    for best in reversed(bests):
        path.append((best + into.index_select(0, path[-1])).argmax(1))
    return score, torch.stack(path[::-1], 1)


def viterbi(shape: Shape) -> Case:
    return Case(
        "viterbi_decode",
        "whole",
        shape,
        lambda: sequence_inputs(shape),
        0,
        partial(ops.viterbi_decode, include_bos_eos_tag=False),
        [with_pointers, without_pointers],
        lambda paddle, *tensors: paddle.text.viterbi_decode(*tensors, False),
        (1, 0),
        is_loop=True,
    )


def in_matmul_form(x: Tensor, moves: Tensor, lengths: Tensor, label: Tensor) -> Tensor:
    """With the exponentials outside the loop. Unlike the kernel, it underflows on large scores."""
    peak = x.detach().amax(2, keepdim=True)
    (alpha, *steps), factors, sums = (x - peak).exp().unbind(1), moves.exp(), []
    for step in steps:
        sums.append(alpha.detach().sum(1, keepdim=True))
        alpha = (alpha / sums[-1]) @ factors * step
    all_paths = alpha.sum(1).log().sum() + torch.cat(sums).log().sum() + peak.sum()
    own = x.gather(2, label[..., None]).sum() + moves[label[:, :-1], label[:, 1:]].sum()
    return (all_paths - own) / len(x)


@functools.cache
def pytorch_crf(tags: int) -> Any:
    return importlib.import_module("torchcrf").CRF(tags, batch_first=True)


def in_pytorch_crf(x: Tensor, moves: Tensor, lengths: Tensor, label: Tensor) -> Tensor:
    zeros = x.new_zeros(len(moves))
    scores = {"transitions": moves, "start_transitions": zeros, "end_transitions": zeros}
    return -torch.func.functional_call(pytorch_crf(len(moves)), scores, (x, label, None, "mean"))


def crf(shape: Shape) -> Case:
    return Case(
        "crf_loss",
        "mean",
        shape,
        lambda: [*sequence_inputs(shape), torch.randint(shape[2], shape[:2])],
        2,
        partial(ops.crf_loss, include_bos_eos_tag=False),
        [in_matmul_form],
        None,
        (1, 1),
        extra_peers={"pytorch-crf": in_pytorch_crf} if importlib.util.find_spec("torchcrf") else {},
        is_loop=True,
    )


def cpu_cases(dtype: torch.dtype) -> Iterator[Case]:
    """In a half type, the loops of the peers lose the scores to rounding."""
    if dtype.itemsize > 2:
        yield from (case(shape) for case in (viterbi, crf) for shape in SHAPES)


def cuda_cases(dtype: torch.dtype, fit: Fit) -> Iterator[Case]:
    if dtype.itemsize > 2:
        yield from (case(fit(256, 128, 57)) for case in (viterbi, crf))


def scaled_cases(batch: int) -> Iterator[Case]:
    """None, since these always compile to their kernels."""
    yield from ()


def sweep_cases(dtype: torch.dtype) -> Iterator[Case]:
    for shape in [(1, 12, 5), (512, 8, 3), (8, 32, 130), (8, 8, 1000)]:
        yield from (viterbi(shape), crf(shape))
