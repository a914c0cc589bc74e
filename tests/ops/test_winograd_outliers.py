"""Winograd's method mixes 6x6 inputs, yet each output must depend on its own 3x3 window alone."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from support.fused_calls import assert_is_finished, convolution
from support.harness import kernels_run, needs_kernels
from torch_paddle_ops.models.runtime.fused import Finish, FusedConv2d

pytestmark = pytest.mark.host

OUTLIERS = [1e3, 1e6, -1e9, 1e30, torch.inf, -torch.inf, torch.nan]
# Of the largest magnitude in an output's window.
TOLERANCE = 1e-5


def plain_layer(channels=32, outputs=20, padding=1, dilation=1):
    """With no bias to hide a small error. Also a function that checks the layer on an input."""
    weight = torch.randn(outputs, channels, 3, 3) / (9 * channels) ** 0.5
    window = {"padding": (padding, padding), "dilation": (dilation, dilation)}
    layer = FusedConv2d(weight, torch.zeros(outputs), Finish(), **window)

    def check(x):
        with kernels_run("fused_conv2d"):
            actual = layer(x).double()
        exact = F.conv2d(x.double(), weight.double(), **window)
        pixels = F.pad(x.double().abs().amax(1, keepdim=True), [padding] * 4)
        largest = F.max_pool2d(pixels, 3, stride=1, dilation=dilation)
        is_finite = exact.isfinite()
        assert_close(actual[~is_finite], exact[~is_finite], equal_nan=True)
        is_close = (actual - exact).abs() <= TOLERANCE * largest
        assert is_close[is_finite].all()

    return layer, check


def with_scattered(value, shape):
    x = torch.randn(shape)
    x.view(-1)[torch.randperm(x.numel())[:12]] = value
    return x


@needs_kernels
def test_these_shapes_use_winograds_method():
    layer, _ = plain_layer()
    x = torch.randn(1, 32, 15, 14)
    assert layer(x).any()
    layer.winograd.zero_()
    assert not layer(x).any()


@pytest.mark.parametrize("value", OUTLIERS)
def test_one_outlier_at_each_pixel(value):
    _, check = plain_layer()
    x = torch.randn(15 * 14, 32, 15, 14)
    pixel = torch.arange(len(x))
    x.flatten(2)[pixel, pixel % 32, pixel] = value
    check(x)


@pytest.mark.parametrize("size", [(16, 16), (15, 14), (17, 17), (18, 18)], ids=str)
@pytest.mark.parametrize("others", [0, 1], ids=["among zeros", "among noise"])
def test_an_outlier_that_meets_a_pruned_weight(size, others):
    weight = torch.randn(20, 16, 3, 3) * (torch.rand(20, 16, 3, 3) < 0.5) / 8
    layer = FusedConv2d(weight, torch.zeros(20), Finish(), padding=(1, 1))
    pixel = torch.arange(size[0] * size[1])
    x = torch.randn(len(pixel), 16, *size) * others
    x.flatten(2)[pixel, pixel % 16, pixel] = 1e9
    with kernels_run("fused_conv2d"):
        actual = layer(x).double()
    assert_close(actual, F.conv2d(x.double(), weight.double(), padding=1), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("value", [1e6, torch.nan])
@pytest.mark.parametrize(("padding", "dilation"), [(0, 1), (1, 1), (3, 1), (2, 2), (3, 3)])
@pytest.mark.parametrize(("channels", "outputs"), [(16, 16), (35, 81)])
def test_any_window_and_partial_patches(channels, outputs, padding, dilation, value):
    _, check = plain_layer(channels, outputs, padding, dilation)
    for side in range(32, 36):
        check(with_scattered(value, (2, channels, side, side + 1)))


@pytest.mark.parametrize("value", OUTLIERS)
def test_a_border_of_outliers(value):
    _, check = plain_layer()
    for width in range(1, 8):
        check(F.pad(torch.randn(1, 32, 16, 17), [width] * 4, value=value))


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_pixels_of_every_magnitude(scale):
    _, check = plain_layer()
    magnitudes = 10 ** (3 * torch.randn(2, 1, 24, 24)).clamp(-8, 8)
    check(torch.randn(2, 32, 24, 24) * magnitudes * scale)


def test_sums_that_overflow_only_in_the_transform():
    _, check = plain_layer()
    check(torch.randn(1, 32, 16, 16).sign() * 3e37)


@pytest.mark.parametrize("padding", [1, 4])
def test_windows_of_zeros_give_exact_zeros(padding):
    _, check = plain_layer(outputs=81, padding=padding)
    is_active = torch.rand(2, 1, 24, 25) < 0.1
    check(torch.randn(2, 32, 24, 25).relu() * is_active)


def test_outputs_beside_an_outlier_are_finished_like_the_rest():
    layer, exact_sums = convolution(32, 81, 3, padding=1, activation="hardsigmoid")
    x, residual = with_scattered(1e12, (2, 32, 23, 22)), torch.randn(2, 81, 23, 22)
    x[:, :, 5:10, 6:13] = 0
    with kernels_run("fused_conv2d"):
        actual = layer(x, residual)
    assert_is_finished(actual, exact_sums(x) + residual, "hardsigmoid")


@needs_kernels
@pytest.mark.parametrize(("outputs", "side"), [(20, 40), (200, 16)], ids=["by rows", "by columns"])
def test_same_bits_on_any_number_of_threads(outputs, side):
    layer, _ = plain_layer(outputs=outputs)
    x, before = with_scattered(1e6, (1, 32, side, side)), torch.get_num_threads()
    x[:, :, :6] = 0
    x[0, 0, -3, -3] = torch.nan
    results = []
    try:
        for threads in (1, 2, 3, 7):
            torch.set_num_threads(threads)
            with kernels_run("fused_conv2d"):
                results.append(layer(x).view(torch.int32))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(each, results[0]) for each in results)
