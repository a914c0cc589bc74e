"""The convolution, the linear layer and the LSTM of optimize_for_inference."""

import copy
import io
import pickle
import random
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from support.fused_calls import (
    ACTIVATIONS,
    assert_is_finished,
    check_convolution,
    check_lstm,
    convolution,
    finish_of,
)
from support.harness import KernelLog, kernels_run, needs_kernels
from torch_paddle_ops._core.extension import HAS_LIBRARY
from torch_paddle_ops.models.runtime.fused import Finish, FusedLinear, FusedLSTM

pytestmark = pytest.mark.host
# Dense, depthwise, and by Winograd's method.
each_loop = pytest.mark.parametrize(("outputs", "taps"), [(37, 1), (None, 3), (37, 3)])


def test_random_convolutions():
    draw = random.Random(0)
    for _ in range(150):
        taps, stride, padding, dilation = (
            [draw.choice(choices) for _ in range(2)]
            for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 1, 2, 6], [1, 1, 2, 4])
        )
        sizes = [(t - 1) * d + draw.randint(1, 14) for t, d in zip(taps, dilation, strict=True)]
        check_convolution(
            (draw.randint(1, 2), draw.choice([1, 3, 8, 17, 40, 83]), *sizes),
            outputs=draw.choice([None, None, 1, 7, 16, 40, 70]),
            taps=taps,
            stride=stride,
            padding=padding,
            dilation=dilation,
            activation=draw.choice(list(ACTIVATIONS)),
            has_residual=draw.random() < 0.5,
        )


@pytest.mark.parametrize(("taps", "padding"), [(7, 0), (3, 1), (5, 2)])
def test_few_outputs_of_a_large_map(taps, padding):
    check_convolution((2, 19, 67, 71), "tanh", outputs=3, taps=taps, padding=padding)


@pytest.mark.parametrize("stride", [1, 2, (2, 1)], ids=str)
@pytest.mark.parametrize("taps", [3, 5, 7])
@pytest.mark.parametrize("channels", [8, 24, 64])
def test_usual_depthwise_windows(channels, taps, stride):
    for width in (2, 7, 29):
        options = {"taps": taps, "stride": stride, "padding": taps // 2}
        check_convolution((1, channels, 5, width), "hardswish", outputs=None, **options)


@pytest.mark.parametrize(
    ("padding", "dilation"), [(0, 1), (1, 1), (3, 1), (2, 2), ((1, 3), (1, 3))]
)
@pytest.mark.parametrize(("channels", "outputs"), [(16, 16), (35, 81)])
def test_winograd(channels, outputs, padding, dilation):
    options = {"outputs": outputs, "taps": 3, "padding": padding, "dilation": dilation}
    check_convolution((2, channels, 23, 22), "clamp", has_residual=True, **options)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(5,), (0, 5), (2, 7, 300), (101, 1)], ids=str)
def test_linear(shape, activation):
    weight, bias = torch.randn(70, shape[-1]) / shape[-1] ** 0.5, torch.randn(70)
    x, residual = torch.randn(shape), torch.randn(*shape[:-1], 70)
    with kernels_run("fused_linear"):
        actual = FusedLinear(weight, bias, finish_of(activation))(x, residual)
    sums = F.linear(x.double(), weight.double(), bias.double())
    assert_is_finished(actual, sums + residual, activation)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("steps", "sequences", "width"), [(1, 1, 1), (80, 1, 48), (9, 13, 70)])
def test_lstm(steps, sequences, width, bidirectional):
    check_lstm(steps, sequences, width, layers=2, bidirectional=bidirectional)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_extreme_values_give_what_torch_gives(activation):
    x = torch.tensor([torch.nan, 1e37, -1e37, 200, -200, 0])[:, None]
    with kernels_run("fused_linear"):
        actual = FusedLinear(torch.ones(1, 1), torch.zeros(1), finish_of(activation))(x)
    expected = ACTIVATIONS[activation][1](x.double()) * 0.5 - 1
    assert_close(actual, expected.float(), equal_nan=True)


@needs_kernels
@each_loop
def test_same_bits_on_any_number_of_threads(outputs, taps):
    layer, _ = convolution(48, outputs, taps, padding=taps // 2, activation="silu")
    x, before = torch.randn(2, 48, 30, 31), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            with kernels_run("fused_conv2d"):
                results.append(layer(x))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(result, results[0]) for result in results)


@each_loop
def test_torchs_calls_serve_what_the_kernel_cannot(outputs, taps):
    layer, exact_sums = convolution(20, outputs, taps, activation="gelu")
    x = torch.randn(2, 20, 6, 5)
    broadcast = torch.randn(1, 1, 1, 1)
    with KernelLog() as log:
        assert_is_finished(layer(x, broadcast), exact_sums(x) + broadcast, "gelu")
        assert layer(x.clone().requires_grad_()).requires_grad
        assert_is_finished(layer.double()(x.double()).float(), exact_sums(x), "gelu")
    assert not log.names


@needs_kernels
@each_loop
def test_kernel_agrees_with_its_fake_and_refuses_wrong_arguments(outputs, taps):
    layer, _ = convolution(20, outputs, taps, padding=taps // 2)
    with KernelLog() as log:
        layer(torch.randn(1, 20, 16, 16), torch.randn(1, outputs or 20, 16, 16))
        FusedLinear(torch.ones(3, 2), torch.ones(3), Finish())(torch.ones(4, 2), torch.ones(4, 3))
        FusedLSTM(torch.nn.LSTM(2, 3))(torch.ones(4, 5, 2), tuple(torch.ones(2, 1, 5, 3)))
    del log.calls[2]  # the LSTM's linear layer, which has no residual to pin its bias down
    for op, arguments in log.calls:
        torch.library.opcheck(op, arguments, test_utils=["test_schema", "test_faketensor"])
        for position, value in enumerate(arguments):
            for wrong in wrong_values(value):
                with pytest.raises((TypeError, ValueError), match=r"^fused_"):
                    op(*arguments[:position], wrong, *arguments[position + 1 :])


def wrong_values(value):
    if isinstance(value, list):
        return [[], [0] * 6, [1, 1, -1, 0, 1, 1], [2**62] * 6]
    if torch.is_tensor(value):
        return [value.double(), value[..., :1].contiguous(), value.flatten()[:-1]]
    return [] if value is None else [-1, len(ACTIVATIONS)]


# torch's own sums depend on the memory format.
SAME = {"rtol": 0, "atol": 0} if HAS_LIBRARY else {}


def layer_and_call(kind):
    """A new layer of that kind, a function that calls one, and the name of its kernel."""
    if kind == "lstm":
        x, state = torch.randn(4, 2, 5), torch.randn(2, 4, 2, 6)
        layer = FusedLSTM(torch.nn.LSTM(5, 6, 2, bidirectional=True).requires_grad_(False))
        return layer, lambda f, dtype: f(x.to(dtype), tuple(state.to(dtype)))[0], "fused_lstm"
    x = torch.randn(1, 20, 16, 20)
    if kind == "linear":
        layer = FusedLinear(torch.randn(37, 20), torch.randn(37), finish_of("silu"))
        return layer, lambda f, dtype: f(x.to(dtype)), "fused_linear"
    layer, _ = convolution(20, None if kind == "depthwise" else 37, 3, padding=1, activation="silu")
    return layer, lambda f, dtype: f(x.to(dtype)), "fused_conv2d"


each_layer = pytest.mark.parametrize("kind", ["linear", "winograd", "depthwise", "lstm"])


@each_layer
def test_weights_are_laid_out_when_the_layer_moves_and_not_in_a_call(kind):
    layer, call, kernel = layer_and_call(kind)
    expected = call(layer, torch.float32)
    layer.double()
    with mock.patch.object(type(layer), "_unpack", create=True) as unpack:
        assert_close(call(layer, torch.float64).float(), expected, rtol=1e-4, atol=1e-4)
    unpack.assert_not_called()
    for move in (
        layer.float,
        lambda: layer.to(memory_format=torch.channels_last),
        layer.share_memory,
    ):
        move()
        with kernels_run(kernel):
            assert_close(call(layer, torch.float32), expected, **SAME)
    assert all(each.is_shared() for each in layer.buffers())
    assert all(each.is_meta for each in layer.to("meta").state_dict().values())


def through_torch_save(layer, **options):
    torch.save(layer, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@each_layer
def test_pickle_has_torchs_layout(kind):
    layer, call, kernel = layer_and_call(kind)
    expected = call(layer, torch.float32)
    for module in layer.modules():
        buffers = module.__getstate__()["_buffers"].values()
        assert all(each is None or each.dim() in (1, 2, 4) for each in buffers)
        assert module.__getstate__()["_buffers"].get("winograd") is None
    # In torch's older format, the weights get their values only after the layer is unpickled.
    copies = [
        through_torch_save(layer, _use_new_zipfile_serialization=new) for new in (True, False)
    ]
    for other in (*copies, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        with kernels_run(kernel):
            assert_close(call(other, torch.float32), expected, **SAME)


@each_layer
def test_state_dict_is_live_and_fits_either_layout(kind):
    layer, call, kernel = layer_and_call(kind)
    expected, plain = call(layer, torch.float32), copy.deepcopy(layer).double()
    refilled, assigned, copied, widened = (layer_and_call(kind)[0] for _ in range(4))
    refilled.load_state_dict(plain.state_dict())
    assigned.to("meta").load_state_dict(layer.state_dict(), assign=True)
    for key, tensor in copied.state_dict().items():  # as distributed checkpoints are loaded
        tensor.copy_(layer.state_dict()[key])
    widened.double().load_state_dict(layer.state_dict())
    for other in (refilled, assigned, copied, widened.float()):
        with kernels_run(kernel):
            assert_close(call(other, torch.float32), expected, **SAME)


def test_packed_weight_of_another_size_is_refused():
    narrow = FusedLinear(torch.ones(6, 4), torch.ones(6), Finish()).double()
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        narrow.load_state_dict({"weight": torch.ones(4, 4, 16), "bias": torch.ones(6)})


def test_layer_goes_to_a_spawned_process():
    layer, _ = convolution(20, 37, 3, padding=1)
    process = torch.multiprocessing.get_context("spawn").Process(target=repr, args=(layer,))
    process.start()
    process.join()
    assert process.exitcode == 0 and layer.weight.is_shared()
