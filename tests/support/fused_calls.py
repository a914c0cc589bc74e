"""Compares the layers of optimize_for_inference with torch's calls in float64."""

import torch
import torch.nn.functional as F
from torch.nn.modules.utils import _pair

from support.harness import kernels_run
from torch_paddle_ops.models.runtime.fused import Finish, FusedConv2d, FusedLSTM

# Each with its alpha and beta, and in torch's words.
ACTIVATIONS = {
    "none": ((), lambda x: x),
    "clamp": ((0.0, 1.5), lambda x: x.clamp(0, 1.5)),
    "leaky_relu": ((0.25,), lambda x: F.leaky_relu(x, 0.25)),
    "hardsigmoid": ((1 / 6, 0.5), F.hardsigmoid),
    "hardswish": ((), F.hardswish),
    "sigmoid": ((), torch.sigmoid),
    "silu": ((), F.silu),
    "gelu": ((), F.gelu),
    "tanh": ((), torch.tanh),
}


def finish_of(activation):
    return Finish(activation, *ACTIVATIONS[activation][0], scale=0.5, shift=-1.0)


def assert_is_finished(actual, sums, activation):
    exact = ACTIVATIONS[activation][1](sums) * 0.5 - 1
    torch.testing.assert_close(actual, exact.float(), rtol=1e-5, atol=1e-5)


def convolution(channels, outputs, taps, stride=1, padding=0, dilation=1, activation="none"):
    """The layer, which is depthwise without `outputs`, and a function for its exact sums."""
    groups = 1 if outputs else channels
    weight = torch.randn(outputs or channels, channels // groups, *_pair(taps))
    weight, bias = weight / weight[0].numel() ** 0.5, torch.randn(len(weight))
    window = {"stride": _pair(stride), "padding": _pair(padding), "dilation": _pair(dilation)}
    layer = FusedConv2d(weight, bias, finish_of(activation), **window, is_depthwise=not outputs)
    options = (stride, padding, dilation, groups)
    return layer, lambda x: F.conv2d(x.double(), weight.double(), bias.double(), *options)


def check_convolution(shape, activation="none", has_residual=False, **options):
    layer, exact_sums = convolution(shape[1], activation=activation, **options)
    for layout in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(shape).contiguous(memory_format=layout)
        sums = exact_sums(x)
        residual = torch.randn(sums.shape).to(memory_format=layout) if has_residual else None
        with kernels_run("fused_conv2d"):
            actual = layer(x, residual)
        assert_is_finished(actual, sums + residual if has_residual else sums, activation)


@torch.no_grad()
def check_lstm(steps, sequences, width, layers, bidirectional):
    lstm = torch.nn.LSTM(5, width, layers, bidirectional=bidirectional)
    x = torch.randn(sequences, steps, 5).transpose(0, 1) * 3
    state = torch.randn(2, layers * (1 + bidirectional), sequences, width)
    before = state.clone()
    with kernels_run("fused_linear", "fused_lstm"):
        actual = FusedLSTM(lstm)(x, tuple(state))
    assert torch.equal(state, before)
    exact = lstm.double()(x.double(), tuple(state.double()))
    torch.testing.assert_close(actual, exact, rtol=1e-5, atol=2e-6, check_dtype=False)
