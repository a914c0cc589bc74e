import pytest
import torch
import torch.nn.functional as F
from torch import ones, zeros

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments, evaluate, leaf
from torch_paddle_ops.ops import deform_conv2d as module

WINDOW = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}


def test_without_offsets_it_is_a_convolution(device):
    x, weight, bias = (torch.randn(s, device=device) for s in [(2, 4, 7, 6), (6, 2, 3, 2), (6,)])
    expected = F.conv2d(x, weight, bias, **WINDOW)
    offset = zeros(2, 12, *expected.shape[2:], device=device)
    torch.testing.assert_close(ops.deform_conv2d(x, offset, weight, bias, **WINDOW), expected)


def test_value_and_gradients_of_one_tap(device):
    x, mask = leaf([[[[1, 2], [4, 8]]]], device), leaf([[[[0.5]]]], device)
    offset, weight = leaf([[[[0.5]], [[0.25]]]], device), leaf([[[[2]]]], device)
    output = ops.deform_conv2d(x, offset, weight, stride=2, mask=mask)
    output.backward()
    assert_values(output.flatten(), [3.125])
    assert_values(x.grad.flatten(), [0.375, 0.125, 0.375, 0.125])
    assert_values(offset.grad.flatten(), [3.75, 2.5])
    assert (weight.grad.item(), mask.grad.item()) == (1.5625, 6.25)


def test_each_deformable_group_has_its_own_offsets(device):
    x = torch.tensor([[[[1.0, 2]], [[10, 20]]]], device=device)
    offset = torch.tensor([0.0, 0, 0, 1], device=device).view(1, 4, 1, 1)
    weight = ones(1, 2, 1, 1, device=device)
    assert ops.deform_conv2d(x, offset, weight, stride=2, deformable_groups=2).item() == 21


@pytest.mark.parametrize("distance", [-1, 3, 1e10, -1e30, torch.inf, -torch.inf])
def test_a_tap_outside_reads_zero(distance, device):
    tensors = {"x": ones(1, 1, 3, 3), "offset": torch.full((1, 2, 1, 1), float(distance))}
    tensors = {name: t.to(device) for name, t in (tensors | {"weight": ones(1, 1, 1, 1)}).items()}
    results = evaluate(lambda t: ops.deform_conv2d(**t, stride=3), tensors, list(tensors))
    assert not any(result.any() for result in results)


def test_a_nan_offset_spoils_only_its_position(device):
    x, offset = ones(1, 1, 1, 3, device=device), zeros(1, 2, 1, 3, device=device)
    offset[0, 1, 0, 1] = torch.nan
    assert_values(ops.deform_conv2d(x, offset, x[..., :1]).flatten(), [1, torch.nan, 1])


def test_an_image_of_no_pixels_is_all_padding(device):
    shapes = {"x": (2, 3, 0, 1), "offset": (2, 2, 2, 3), "weight": (4, 3, 1, 1)}
    tensors = {name: ones(shape, device=device) / 2 for name, shape in shapes.items()}
    results = evaluate(lambda t: ops.deform_conv2d(**t, padding=1), tensors, list(tensors))
    assert [result.shape for result in results] == [(2, 4, 2, 3), *shapes.values()]
    assert not any(result.any() for result in results)


def test_taps_that_all_read_one_pixel(device):
    x = torch.randn(1, 5, 1, 300, device=device, requires_grad=True)
    offset = zeros(1, 2, 1, 300, device=device)
    offset[:, 1] = 7 - torch.arange(300)
    ops.deform_conv2d(x, offset, ones(1, 5, 1, 1, device=device)).sum().backward()
    assert_values(x.grad[0, :, 0], [[300 * (column == 7) for column in range(300)]] * 5)


def test_a_batch_in_parts_gives_the_same(monkeypatch, device):
    shapes = {"x": (5, 2, 4, 4), "offset": (5, 8, 3, 3), "weight": (3, 2, 2, 2)}
    shapes["mask"] = (5, 4, 3, 3)
    tensors = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    whole = evaluate(lambda t: ops.deform_conv2d(**t), tensors, list(tensors))
    for limit in ("COLUMNS_AT_ONCE", "GPU_COLUMNS_AT_ONCE"):
        monkeypatch.setattr(module, limit, 2 * 2 * 4 * 9)  # two images
    parts = evaluate(lambda t: ops.deform_conv2d(**t), tensors, list(tensors))
    torch.testing.assert_close(parts, whole)


def test_layer_is_filled_from_paddles_state(device):
    layer = ops.nn.DeformConv2D(4, 4, 3, padding=1, device=device)
    assert not layer.bias.any() and 0.15 < layer.weight.std() < 0.33
    state = {"weight": torch.randn(4, 4, 3, 3), "bias": torch.randn(4)}
    assert ops.set_state_dict(layer, state) == ([], [])
    x, offset, mask = (torch.randn(2, channels, 3, 3, device=device) for channels in (4, 18, 9))
    weights = [tensor.to(device) for tensor in state.values()]
    expected = ops.deform_conv2d(x, offset, *weights, padding=1, mask=mask)
    assert torch.equal(layer(x, offset, mask), expected)


def test_layer_without_a_bias():
    layer = ops.nn.DeformConv2D(4, 6, (3, 1), groups=2, bias=False)
    assert {name: t.shape for name, t in layer.state_dict().items()} == {"weight": (6, 2, 3, 1)}
    assert repr(layer).endswith("groups=2, bias=False)")


@pytest.mark.parametrize("option", ["groups", "deformable_groups"])
def test_layer_refuses_groups_that_do_not_divide(option):
    with pytest.raises(ValueError, match=f"DeformConv2D: {option} should divide"):
        ops.nn.DeformConv2D(4, 6, 3, **{option: 3})


X, OFFSET, WEIGHT = ones(1, 2, 3, 3), ones(1, 8, 2, 2), ones(4, 2, 2, 2)
CALL, f = (X, OFFSET, WEIGHT), ops.deform_conv2d
test_bad_arguments = bad_arguments(
    (f, (X[0], OFFSET, WEIGHT), {}, ValueError, r"x should have shape \(N, C, H, W\)"),
    (f, (X, OFFSET[:, :4], WEIGHT), {}, ValueError, r"offset should have shape \(1, 8, 2, 2\)"),
    (f, (X, OFFSET.long(), WEIGHT), {}, TypeError, "offset"),
    (f, (X[..., :1], OFFSET, WEIGHT), {}, ValueError, "at least as large"),
    (f, (*CALL, ones(3)), {}, ValueError, r"bias should have shape \(4,\)"),
    (f, CALL, {"mask": OFFSET}, ValueError, r"mask should have shape \(1, 4, 2, 2\)"),
    (f, CALL, {"groups": 2}, ValueError, "weight should have shape"),
    (f, CALL, {"deformable_groups": 3}, ValueError, "should divide the 2 channels"),
    (f, CALL, {"stride": 0}, ValueError, "stride should be from 1"),
    (f, CALL, {"padding": (1, 1, 1, 1)}, ValueError, "one int or two"),
)
