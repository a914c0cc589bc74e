"""Runs the instructions of csrc/prepared, one at a time, and compares each with torch's call."""

import operator

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from support.fused_calls import ACTIVATIONS
from torch_paddle_ops._core.extension import native
from torch_paddle_ops.ops._support import fused_layers

ARITHMETIC = {1: operator.add, 2: operator.sub, 3: operator.mul, 4: operator.truediv}
REDUCTIONS = [torch.sum, torch.mean, torch.amax, torch.argmax]
RESIZES = [("nearest", None), ("bilinear", False), ("bilinear", True)]


def run_of(name, *arguments):
    """The run of one instruction, and its inputs, which are the tensors among the arguments."""
    inputs = []

    def with_registers(argument):
        if isinstance(argument, list):
            return [with_registers(each) for each in argument]
        if not torch.is_tensor(argument):
            return argument
        inputs.append(argument)
        return (len(inputs) - 1,)

    instruction = (name, with_registers(list(arguments)))
    return native.PreparedRun([instruction], [(len(inputs),)], [], []), tuple(inputs)


def check_instruction(expected, name, *arguments, tolerance=2e-6):
    run, inputs = run_of(name, *arguments)
    before = [each.clone() for each in inputs]
    results = run.call(inputs)
    assert results is not None, f"{name} was declined"
    expected = expected.float() if expected.is_floating_point() else expected
    assert_close(results[0], expected, rtol=1e-5, atol=tolerance, equal_nan=True)
    assert_close(list(inputs), before, rtol=0, atol=0, equal_nan=True)


def check_arithmetic(a, b):
    for code, function in ARITHMETIC.items():
        check_instruction(function(a, b), "arithmetic", code, a, b)


def check_activations(x):
    for name, (numbers, function) in ACTIVATIONS.items():
        alpha, beta = (*numbers, 0.0, 0.0)[:2]
        code = fused_layers.ACTIVATIONS[name]
        check_instruction(function(x.double()), "activate", x, code, alpha, beta)


def check_rows(x, dim):
    for code, function in enumerate(REDUCTIONS):
        expected = function(x.double(), dim, keepdim=bool(code % 2))
        check_instruction(expected, "reduce", x, code, [dim], bool(code % 2), tolerance=3e-5)
    check_instruction(x.double().softmax(dim), "softmax", x, dim)
    weight, bias = torch.randn(2, x.shape[-1])
    expected = F.layer_norm(x.double(), x.shape[-1:], weight.double(), bias.double(), 1e-3)
    check_instruction(expected, "layer_norm", x, weight, bias, 1e-3, tolerance=2e-5)


def check_pools(x, taps, stride, padding):
    window = [[taps] * 2, [stride] * 2, [padding] * 2, [padding] * 2]
    options = (x.double(), taps, stride, padding)
    check_instruction(F.max_pool2d(*options), "pool", x, True, *window, False, False, False)
    for counts_padding in (False, True):
        expected = F.avg_pool2d(*options, count_include_pad=counts_padding)
        check_instruction(expected, "pool", x, False, *window, False, counts_padding, False)
    for size in ([1, 1], [3, 2]):
        check_instruction(F.adaptive_avg_pool2d(x.double(), size), "adaptive_avg_pool", x, size)


def check_resizes(x, size):
    for code, (mode, corners) in enumerate(RESIZES):
        expected = F.interpolate(x, size, mode=mode, align_corners=corners)
        check_instruction(expected, "resize", x, code, size, None, tolerance=2e-5)


def check_moves(x):
    """`x` is a map."""
    check_instruction(x.flatten(1), "flatten", x, 1, -1)
    check_instruction(x.mT.contiguous(), "contiguous", x.mT)
    check_instruction(x, "channels_last", x)
    for dim in (0, 1, -1):
        check_instruction(torch.cat([x, x.flip(0), x], dim), "join", [x, x.flip(0), x], dim)


def check_pads(x, amounts):
    """`x` is a map, and the amounts are for its last two dimensions."""
    value = torch.tensor(1.5)
    check_instruction(F.pad(x, [*amounts, 1, 2], value=1.5), "pad", x, [*amounts, 1, 2], 0, value)
    check_instruction(F.pad(x, amounts, "replicate"), "pad", x, amounts, 2, value)
    fitting = [min(amount, x.shape[3 - i // 2] - 1) for i, amount in enumerate(amounts)]
    check_instruction(F.pad(x, fitting, "reflect"), "pad", x, fitting, 1, value)


def check_instance_norm(x):
    weight, bias = torch.randn(2, x.shape[1])
    expected = F.instance_norm(x.double(), weight=weight.double(), bias=bias.double(), eps=1e-3)
    check_instruction(expected, "instance_norm", x, weight, bias, 1e-3, tolerance=2e-5)


def check_attention(heads, queries, keys, size):
    query = torch.randn(2, queries, heads, size).transpose(1, 2)
    key, value = torch.randn(2, heads, keys, size), torch.randn(2, heads, keys, size + 3)
    for mask in (None, torch.randn(2, 1, 1, keys), torch.randn(queries, keys)):
        scores = query.double() @ key.double().mT * 0.3 + (0 if mask is None else mask)
        expected = scores.softmax(-1) @ value.double()
        check_instruction(expected, "attend", query, key, value, mask, 0.3, tolerance=1e-5)


def check_every_job():
    """Small cases, with whole vectors and partial ones."""
    x = torch.randn(2, 19, 9, 11)
    for each in (x, x.contiguous(memory_format=torch.channels_last)):
        check_arithmetic(each, torch.randn(19, 1, 1))
        check_pools(each, taps=3, stride=2, padding=1)
        check_resizes(each, [5, 14])
        check_moves(each)
        check_pads(each, [1, 2, 3, 0])
        check_instance_norm(each)
    check_activations(torch.randn(67) * 3)
    for columns in (2, 19, 131):
        check_rows(torch.randn(35, columns), -1)
    check_attention(heads=2, queries=7, keys=21, size=5)
