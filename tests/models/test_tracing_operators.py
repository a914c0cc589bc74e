"""Operators whose work depends on sizes or values, traced at one size and run at another."""

import tarfile

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import RECORDINGS, recorded
from models.test_exporting import open_sizes, through_export
from support.harness import each

pytestmark = pytest.mark.host


def regions(*counts):
    corners = torch.rand(sum(counts), 2) * 12
    return torch.cat([corners, corners + torch.rand_like(corners) * 30], 1)


def counted(*counts):
    return torch.tensor(counts, dtype=torch.int32)


def pooled(*counts):
    return [torch.randn(len(counts), 12, 20, 17), regions(*counts), counted(*counts)]


def level(*counts):
    return [regions(*counts), torch.rand(sum(counts), 1), counted(*counts)]


OTHER_INPUTS = {
    "fft_r2c": lambda: [torch.randn(2, 10)],
    "fft_c2c": lambda: [torch.randn(2, 10, 2)],
    "fft_c2r": lambda: [torch.randn(5, 7, 2)],
    "frame": lambda: [torch.randn(3, 20)],
    "overlap_add": lambda: [torch.randn(2, 4, 6)],
    "histogram": lambda: [torch.randn(3, 41)],
    "roi_pool": lambda: pooled(2, 9, 0, 1),
    "psroi_pool": lambda: pooled(2, 9, 0, 1),
    "collect_fpn_proposals": lambda: [*level(0, 3), *level(2, 0), *level(1, 2)],
    "anchor_generator": lambda: [torch.randn(1, 2, 7, 4)],
    "density_prior_box": lambda: [torch.randn(1, 2, 7, 4), torch.randn(1, 3, 50, 41)],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    with tarfile.open(RECORDINGS / "operators-2.6.2.tar.xz") as recording:
        wanted = [each for each in recording if any(name in each.name for name in OTHER_INPUTS)]
        recording.extractall(folder, wanted, filter="data")
    return folder


def through_compile(model, example, sizes):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.mark.parametrize(
    "route", [through_export, pytest.param(through_compile, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("name", OTHER_INPUTS)
def test_sizes_stay_open(name, route, root):
    model, (example, _) = ops.load_model(root / f"{name}-0"), recorded(root / f"{name}-0")
    # An export would fix a size of 1.
    sizes = [
        {axis: dim for axis, dim in axes.items() if example[input].shape[axis] > 1}
        for input, axes in zip(model.input_names, open_sizes(model), strict=True)
    ]
    traced = route(model, tuple(example[input] for input in model.input_names), sizes)
    other = OTHER_INPUTS[name]()
    assert_close(each(traced(*other)), each(model(*other)))


@pytest.mark.parametrize("name", ["roi_pool", "psroi_pool"])
def test_pooling_no_boxes_or_a_wrong_count_of_them(name, root):
    model, (x, boxes, counts) = ops.load_model(root / f"{name}-0"), pooled(0, 0, 0)
    result = model(x.requires_grad_(), boxes, counts)
    result.sum().backward()
    assert result.shape[0] == 0 and not x.grad.any()
    with pytest.raises(ValueError, match="should hold counts that add up"):
        model(x, regions(2), counted(1, 2, 0))


@pytest.mark.parametrize("name", ["roi_pool", "psroi_pool"])
def test_nan_reaches_only_the_bins_that_hold_it(name, root):
    x = torch.zeros(3, 12, 8, 9)
    x[0, :, 0, 0] = x[0, :, 6, 7] = torch.nan
    boxes = torch.tensor([[0.0, 0, 8, 7], [2, 2, 4, 4]])
    result = ops.load_model(root / f"{name}-0")(x, boxes, counted(2, 0, 0))
    assert result[:, 0].isnan().nonzero().tolist() == [[0, 0, 0], [0, 1, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roi_pool", "psroi_pool"])
def test_gradient_of_pooling_under_inductor(name, root):
    model, (x, *boxes) = ops.load_model(root / f"{name}-0"), pooled(2, 3)
    x.requires_grad_()
    torch.compiler.reset()
    losses = [run(x, *boxes).square().sum() for run in (torch.compile(model), model)]
    assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def test_histogram_of_nothing(root):
    assert ops.load_model(root / "histogram-0")(torch.zeros(0, 41)).tolist() == [0] * 7


def test_collecting_from_an_image_with_no_boxes(root):
    """Paddle's kernel then reads past the end of its counts."""
    inputs = [*level(3, 0), *level(0, 0), *level(2, 0)]
    assert ops.load_model(root / "collect_fpn_proposals-0")(*inputs)[1].tolist() == [5, 0]
