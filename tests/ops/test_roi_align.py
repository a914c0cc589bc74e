import itertools
import math

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import (
    assert_values,
    bad_arguments,
    evaluate,
    kernels_run,
    needs_kernels,
    reference_route,
)


def ramp(device):
    """The value of a cell is 4 y + x, so a bin inside the map gives the value at its centre."""
    return torch.arange(16.0, device=device).view(1, 1, 4, 4)


def pool(x, boxes, *options, **named):
    boxes = torch.tensor(boxes, dtype=x.dtype, device=x.device).view(-1, 4)
    return ops.roi_align(x, boxes, torch.tensor([len(boxes)]), *options, **named)


def scene(counts, channels=3, dtype=torch.float64, device="cpu", size=(9, 11)):
    """Boxes of any size, some inverted and some off the map."""
    corners = torch.rand(sum(counts), 2, dtype=dtype) * 16 - 4
    sizes = torch.rand(sum(counts), 2, dtype=dtype) ** 2 * 18 - 1
    return {
        "x": torch.randn(len(counts), channels, *size, dtype=dtype, device=device),
        "boxes": torch.cat([corners, corners + sizes], 1).to(device),
        "boxes_num": torch.tensor(counts, device=device),
    }


def axis_weights(start, stop, bins, cells, ratio, aligned):
    """(bins, cells), from every sample in turn."""
    size = (stop - start if aligned else max(stop - start, 1)) / bins
    grid = ratio if ratio > 0 else math.ceil(size)
    weights = torch.zeros(bins, cells, dtype=torch.float64)
    for bin, sample in itertools.product(range(bins), range(grid)):
        position = start - 0.5 * aligned + size * (bin + (sample + 0.5) / grid)
        if -1 <= position <= cells:
            distances = (torch.arange(cells).double() - min(max(position, 0), cells - 1)).abs()
            weights[bin] += (1 - distances).clamp(min=0) / grid
    return weights


def by_definition(x, boxes, boxes_num, output_size, sampling_ratio, aligned):
    results = []
    maps = x.repeat_interleave(boxes_num, 0)
    for map, (x1, y1, x2, y2) in zip(maps, boxes.tolist(), strict=True):
        down = axis_weights(y1, y2, output_size[0], x.shape[2], sampling_ratio, aligned)
        across = axis_weights(x1, x2, output_size[1], x.shape[3], sampling_ratio, aligned)
        results.append(down.to(x.device) @ map @ across.to(x.device).T)
    return torch.stack(results)


def assert_matches_definition(tensors, **options):
    torch.testing.assert_close(
        evaluate(lambda t: ops.roi_align(**t, **options), tensors, ["x"]),
        evaluate(lambda t: by_definition(**t, **options), tensors, ["x"]),
        rtol=1e-11,
        atol=1e-11,
    )


def test_values_by_hand(route, device):
    x = ramp(device)
    assert_values(pool(x, [0, 0, 4, 4], 2), [[[[2.5, 4.5], [10.5, 12.5]]]])
    assert_values(pool(x, [2, 4, 6, 6], (1, 2), 0.5), [[[[9.0, 10.0]]]])
    assert_values(pool(x, [1, 1, 1, 1], 1, aligned=False), [[[[7.5]]]])  # widened to one cell
    # The samples lie at x = 3, 4 and 5. The second moves onto the edge, and the third counts as 0.
    assert_values(pool(x, [3, 0, 6, 1], 1), [[[[2.0]]]])


def test_layer_takes_aligned_in_its_call(device):
    tensors = scene([2, 1], device=device)
    expected = ops.roi_align(**tensors, output_size=2, spatial_scale=0.5, aligned=False)
    assert torch.equal(ops.nn.RoIAlign(2, 0.5)(*tensors.values(), False), expected)
    with pytest.raises(ValueError, match=r"^RoIAlign: output_size should"):
        ops.nn.RoIAlign(0)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [-1, 0, 1, 3])
def test_random_boxes_match_the_definition(ratio, aligned, route, device):
    tensors = scene([0, 17, 0, 1, 12, 0], device=device)
    assert_matches_definition(tensors, output_size=(3, 2), sampling_ratio=ratio, aligned=aligned)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_many_channels_bins_and_pixels(layout, route, device):
    tensors = scene([3, 2], channels=40, device=device, size=(14, 19))
    tensors["x"] = tensors["x"].contiguous(memory_format=layout)
    assert_matches_definition(tensors, output_size=(12, 11), sampling_ratio=-1, aligned=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_many_boxes_spread_over_a_wide_map(layout, route, device):
    tensors = scene([70, 0, 33], channels=8, device=device, size=(5, 75))
    tensors["x"] = tensors["x"].contiguous(memory_format=layout)
    tensors["boxes"][:, ::2] += 65 * torch.rand(103, 1, device=device)
    assert_matches_definition(tensors, output_size=(1, 2), sampling_ratio=-1, aligned=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("size", [(1, 1), (4, 8), (7, 13), (9, 16)], ids=str)
def test_whole_and_partial_tiles_of_pixels(size, layout, route, device):
    tensors = scene([2, 1], channels=33, device=device, size=size)
    tensors["x"] = tensors["x"].contiguous(memory_format=layout)
    tensors["boxes"][0] = torch.tensor([-2, -2, size[1] + 2, size[0] + 2])
    assert_matches_definition(tensors, output_size=(9, 5), sampling_ratio=2, aligned=True)


@needs_kernels
def test_nan_gradient_reaches_only_the_pixels_that_its_bin_read(device):
    x = ramp(device).requires_grad_()
    upstream = torch.ones_like(x)
    upstream[0, 0, 1, 2] = math.nan
    with kernels_run("roi_align_backward"):
        pool(x, [0, 0, 4, 4], 4).backward(upstream)  # each bin reads one pixel
    torch.testing.assert_close(x.grad, upstream, equal_nan=True)


@needs_kernels
def test_determinism_flag_changes_nothing(device):
    tensors = scene([40, 9], dtype=torch.float32, device=device)

    def step():
        with kernels_run("roi_align", "roi_align_backward"):
            return evaluate(lambda t: ops.roi_align(**t, output_size=3), tensors, ["x"])

    expected = step()
    torch.use_deterministic_algorithms(True)
    try:
        torch.testing.assert_close(step(), expected, rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


@needs_kernels
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_result_is_contiguous_and_the_gradient_keeps_the_format(layout, device):
    tensors = scene([3], device=device)
    tensors["x"] = tensors["x"].contiguous(memory_format=layout)
    out, grad = evaluate(lambda t: ops.roi_align(**t, output_size=2), tensors, ["x"])
    assert out.is_contiguous() and grad.is_contiguous(memory_format=layout)


def test_boxes_keep_their_precision_and_get_no_gradient(route, device):
    x = torch.arange(400.0, device=device).remainder(2).view(1, 1, 1, 400).bfloat16()
    boxes = torch.tensor([[300.25, 0, 301.25, 1]], device=device, requires_grad=True)
    out = ops.roi_align(x, boxes, torch.tensor([1], dtype=torch.uint8), 1)
    assert (out.dtype, out.item(), out.requires_grad) == (torch.bfloat16, 0.25, False)


def test_no_boxes(route, device):
    x = ramp(device).requires_grad_()
    out = pool(x, [], (2**20, 2**21))  # of which nothing may be allocated
    assert out.shape == (0, 1, 2**20, 2**21)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], torch.zeros_like(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("box", "value"),
    [
        ([1, 1, 1, 3], 0),
        ([3, 1, 1, 3], 0),
        ([3, 3, 1, 1], 0),
        ([1e9, 1e9, 1e9 + 640, 1e9 + 640], 0),
        ([-1e30, 0, -1e29, 4], 0),
        ([-1e30, -1e30, 1e30, 1e30], 0),
        ([-3e38, -3e38, 3e38, 3e38], 0),
        ([0, math.nan, 2, 2], math.nan),
        ([0, 0, math.inf, 2], math.nan),
        ([-math.inf, -math.inf, math.inf, math.inf], math.nan),
    ],
    ids=str,
)
def test_box_without_samples(box, value, dtype, route, device):
    x = ramp(device).to(dtype).requires_grad_()
    out = pool(x, [box, [0, 0, 4, 4]], 1)
    assert_values(out.flatten(), [value, 7.5])
    assert_values(torch.autograd.grad(out.sum(), x)[0].flatten(), [1 / 16] * 16)


def test_enormous_box_costs_no_more_than_the_map(route, device):
    # Of its 2^42 samples, those at -1, 0, ... 4 along each axis count.
    out = pool(torch.ones_like(ramp(device)).double(), [-(2**20), -(2**20), 2**20, 2**20], 1)
    assert out.item() == 36 / 2**42


def test_finest_grid(route, device):
    out = pool(ramp(device).double(), [1, 1, 3, 2], 1, sampling_ratio=1024)
    assert out.item() == pytest.approx(5.5, abs=1e-9)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_kernel_and_reference_agree_on_wild_boxes(ratio, aligned, device):
    values = torch.tensor([0, 1e-40, 2.5, 7, 3e4, 1.5e7, 1e20, 3e38, math.inf, math.nan])
    boxes = values[torch.randint(10, (300, 4))] * torch.randn(300, 4).sign()
    tensors = scene([300], dtype=torch.float32, device=device) | {"boxes": boxes.to(device)}

    def call(tensors):
        return ops.roi_align(**tensors, output_size=(2, 3), sampling_ratio=ratio, aligned=aligned)

    actual = evaluate(call, tensors, ["x"])
    with reference_route():
        expected = evaluate(call, tensors, ["x"])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_nan_reaches_only_the_bins_that_read_it(route, device):
    x = ramp(device)
    x[0, 0, 0, 2] = math.nan
    assert_values(pool(x, [0, 0, 4, 1], (1, 4)).flatten(), [0, 1, math.nan, 3])


@pytest.mark.parametrize(
    ("counts", "message"),
    [([1, 1], "add up to the 3 boxes, but adds up to 2"), ([-1, 4], "from 0 to 3, but got -1")],
)
def test_bad_counts(counts, message, route, device):
    tensors = scene([1, 2], device=device) | {"boxes_num": torch.tensor(counts)}
    with pytest.raises(ValueError, match=f"^roi_align: boxes_num should .*{message}"):
        ops.roi_align(**tensors, output_size=2)


X, BOXES, COUNTS = torch.ones(1, 2, 3, 3), torch.ones(2, 4), torch.tensor([2])
test_bad_arguments = bad_arguments(
    (ops.roi_align, (X[0], BOXES, COUNTS, 2), {}, ValueError, r"x should have shape \(N, C"),
    (ops.roi_align, (X.long(), BOXES, COUNTS, 2), {}, TypeError, "x should be float32"),
    (ops.roi_align, (X, BOXES.long(), COUNTS, 2), {}, TypeError, "boxes should be float32"),
    (ops.roi_align, (X, torch.ones(2, 5), COUNTS, 2), {}, ValueError, r"\(R, 4\), but got \(2, 5"),
    (ops.roi_align, (X, BOXES, COUNTS.float(), 2), {}, TypeError, "should hold integers"),
    (ops.roi_align, (X, BOXES, COUNTS.repeat(2), 2), {}, ValueError, r"shape \(1,\)"),
    (ops.roi_align, (X, BOXES, COUNTS, (2, 0)), {}, ValueError, "output_size should be one or"),
    (ops.roi_align, (X, BOXES, COUNTS, (2, 2, 2)), {}, ValueError, "output_size should be one or"),
    (ops.roi_align, (X, BOXES, COUNTS, 2.0), {}, TypeError, "output_size should be an int"),
    (ops.roi_align, (X, BOXES, COUNTS, 2), {"sampling_ratio": 1025}, ValueError, "at most 1024"),
    (ops.roi_align, (X, BOXES, COUNTS, 2), {"aligned": None}, TypeError, "True or False"),
)
