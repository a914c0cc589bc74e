"""What runtime/ decides by a size or a value, exported and run where the example cannot reach."""

import itertools

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.compare import converted_model
from models.graphs import JsonGraph
from models.test_exporting import each_route, through_export, through_onnx
from models.test_image_operators import Calling
from support.harness import each
from torch_paddle_ops.models.convert import write_source
from torch_paddle_ops.models.runtime import (
    arithmetic,
    control_flow,
    exportable,
    indexing,
    interpolation,
    linear,
    logic,
    numbers,
    padding,
    pixels,
    pooling,
    ranges,
    recurrent,
    slicing,
    sorting,
)

pytestmark = pytest.mark.host
slow = pytest.mark.slow


def exported(route, function, example, axes):
    return route(Calling(function), (example,), [dict.fromkeys(axes, Dim.DYNAMIC)])


def assert_follows(route, function, example, axes, others):
    others = list(others)
    program = exported(route, function, example, axes)
    refusals = 0
    for x in others:
        try:
            results = program(x)
        except AssertionError as error:
            # torch.export assumes that no result has a size of 1, and checks that in each call.
            assert route is through_export and "Guard failed" in str(error)
            refusals += 1
        else:
            assert_close(each(results), each(function(x)), equal_nan=True)
    assert refusals < len(others)


def resize(x, mode, **options):
    alignment = "origin" if mode == "nearest" else "edges"
    return interpolation.interpolate(x, mode=mode, **{"alignment": alignment} | options)


@slow
def test_nearest_resize_reads_the_same_elements_between_any_sizes():
    def to_the_height(x):
        return resize(x[:, :, :1], "nearest", size=[1, x.size(2)])

    pairs = itertools.product(range(1, 65), repeat=2)
    rows = (torch.arange(float(old)).expand(1, 1, new, old).contiguous() for old, new in pairs)
    assert_follows(through_onnx, to_the_height, torch.ones(1, 1, 5, 7), [2, 3], rows)


@slow
@pytest.mark.parametrize(("size", "is_one_operator"), [(28, True), (32, False), (14 * 41, False)])
def test_nearest_resize_between_fixed_sizes(size, is_one_operator):
    def function(x):
        return resize(x, "nearest", size=[size, size])

    x = torch.randn(2, 2, 14, 14)
    assert_follows(through_onnx, function, x, [0], [x])
    assert ("upsample" in exported(through_export, function, x, [0]).code) == is_one_operator


@each_route
@pytest.mark.parametrize("scale", [0.5, 1.1, 0.699999988079071])
def test_resize_by_a_scale_follows_the_size(route, scale):
    def function(x):
        return resize(x, "bilinear", scale_factor=[scale, scale])

    # These include a result of one row, a result of the same size, and a product that rounds up.
    others = [torch.randn(1, 2, *sizes) for sizes in [(2, 8), (3, 3), (5, 7), (90, 11)]]
    assert_follows(route, function, torch.ones(1, 2, 32, 32), [2, 3], others)


@each_route
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resize_to_an_open_size_of_one(route, mode):
    def function(x):
        return resize(x, mode, size=[x.size(2) // 2, x.size(3) // 2])

    others = [torch.randn(1, 2, *sizes) for sizes in [(2, 8), (3, 3), (9, 7)]]
    assert_follows(route, function, torch.ones(1, 2, 32, 32), [2, 3], others)


def test_bicubic_resize_refuses_integers():
    with pytest.raises(TypeError, match="takes floats"):
        resize(torch.ones(1, 1, 4, 4, dtype=torch.uint8), "bicubic", size=[3, 3])


@each_route
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_linspace_and_logspace_follow_the_size(route, dtype):
    def function(x):
        steps = x.size(0) - 1
        return (
            ranges.linspace(-7, 30, steps, dtype, x.device),
            ranges.logspace(0, 3, steps, 2, dtype, x.device),
        )

    assert_follows(route, function, torch.ones(41), [0], map(torch.ones, [2, 3, 25, 100]))


@each_route
@pytest.mark.parametrize("skips_nan", [False, True])
def test_median(route, skips_nan):
    others = [torch.randn(4, count) for count in (2, 5, 8)]
    for x in others:
        x[0], x[1, 1], x[2, 0] = torch.nan, torch.nan, -torch.inf
    program = exported(route, lambda x: sorting.lower_median(x, skips_nan), torch.ones(4, 3), [1])
    for x in others:
        values, positions = program(x)
        assert_close(values, sorting.lower_median(x, skips_nan)[0], equal_nan=True)
        assert_close(x[range(4), positions], values, equal_nan=True)


@each_route
def test_circular_padding_wraps_more_often_than_in_the_example(route):
    def function(x):
        return padding.pad_circular(x, [3, 5])

    assert_follows(route, function, torch.ones(1, 2, 8), [2], [torch.randn(1, 2, 2)])


@each_route
def test_equal_all_compares_the_shapes_of_each_call(route):
    def function(x):
        return logic.equal_all(x, x.T)

    others = [torch.ones(4, 4), torch.ones(2, 3), torch.randn(3, 3)]
    for example in (torch.ones(3, 3), torch.ones(3, 5)):
        assert_follows(route, function, example, [0, 1], others)


@each_route
def test_quotient_by_a_size_that_changes_sign(route):
    def function(x):
        quotient = arithmetic.truncated_quotient(17, x.size(0) - 6)
        return numbers.vector([quotient], torch.int64, x.device)

    assert_follows(route, function, torch.ones(11), [0], map(torch.ones, [3, 8]))


@each_route
def test_temporal_shift_follows_the_channels(route):
    others = [torch.randn(4, channels, 2, 2) for channels in (2, 19, 100)]
    example = torch.ones(4, 8, 2, 2)
    assert_follows(route, lambda x: ops.temporal_shift(x, 2, 0.29), example, [1], others)


@slow
def test_logsigmoid_far_below_zero():
    x = torch.tensor([-200, -30, -8, 0, 8, 200.0])
    assert_follows(through_onnx, exportable.logsigmoid, x, [0], [x])


@slow
@pytest.mark.parametrize("function", [exportable.angle, exportable.magnitude])
def test_complex_numbers_on_the_axes_and_far_from_one(function):
    parts = torch.tensor([-torch.inf, -3e30, -1, -0.0, 0, 2e-30, 1, 4e30, torch.inf])
    pairs = torch.cartesian_prod(parts, parts)

    def of_pairs(x):
        return function(torch.complex(x[:, 0], x[:, 1]))

    assert_follows(through_onnx, of_pairs, pairs, [0], [pairs, torch.tensor([[torch.nan, 1]])])


@slow
def test_logcumsumexp_of_numbers_that_lie_far_apart():
    x = torch.tensor([[-torch.inf, -300, -299, 0, 200], [5, -torch.inf, 4, 1000, 0]]).T
    assert_follows(through_onnx, lambda x: exportable.logcumsumexp(x, 0), x[:3], [0], [x])


@slow
def test_nothing_is_true_in_an_empty_tensor():
    example, empty = torch.ones(3, 2).bool(), torch.ones(0, 2).bool()
    assert_follows(through_onnx, lambda x: exportable.any_true(x, 0), example, [0], [empty])


def test_pixel_unshuffle_of_an_empty_batch():
    assert pixels.pixel_unshuffle(torch.ones(0, 3, 4, 6), 2).shape == (0, 12, 2, 3)


# The size of the window, the step, the padding at each end, and ceil_mode.
WINDOWS = [(2, 2, 0, False), (3, 2, 0, False), (3, 3, 0, True), (4, 2, 1, False), (3, 2, 1, True)]


@slow
@pytest.mark.parametrize(("window", "step", "margin", "ceil_mode"), WINDOWS)
def test_pooling_window_that_is_larger_than_the_map(window, step, margin, ceil_mode):
    options = ([window] * 2, [step] * 2, [margin] * 2, [margin] * 2, ceil_mode)

    def function(x):
        return (
            pooling.max_pool(x, *options),
            *pooling.max_pool_with_indices(x, *options[:3], ceil_mode),
            pooling.avg_pool(x, *options, count_include_pad=False),
            pooling.avg_pool(x, *options, count_include_pad=True),
        )

    least = 2 if (window, margin, ceil_mode) == (3, 0, False) else 1
    others = [torch.randn(2, 2, *sizes) for sizes in itertools.product(range(least, 7), repeat=2)]
    assert_follows(through_onnx, function, torch.ones(2, 2, 12, 13), [2, 3], others)


@slow
@pytest.mark.parametrize(("kind", "exclusive"), [("max", True), ("avg", True), ("avg", False)])
def test_converted_pooling_window_that_is_larger_than_the_map(kind, exclusive, tmp_path):
    graph, shape = JsonGraph(), [1, 2, -1, -1]
    options = {"strides": [3, 3], "paddings": [0, 0], "pooling_type": kind, "exclusive": exclusive}
    x = graph.input(shape=shape)
    result = graph.add("pool2d", x, graph.integers(3, 3), shape=shape, **options)
    write_source(graph.save(tmp_path / "export", result), tmp_path / "source")
    others = [torch.randn(1, 2, *sizes) for sizes in [(1, 1), (2, 7)]]
    model = converted_model(tmp_path / "source")
    for example in (torch.ones(1, 2, 12, 13), torch.ones(1, 2, 2, 2)):
        assert_follows(through_onnx, model, example, [2, 3], others)


REFUSALS = {
    "steps of a recurrent layer": recurrent.with_fixed_steps,
    "steps in gather_tree": lambda x: indexing.gather_tree(x.long(), x.long()),
    "axis of a cross product": lambda x: x.sum(linear.first_dim_of_size(x, 3)),
    "direction of a slice": lambda x: slicing.sliced(x, [(None, None, x.size(0) - 6)]),
    "tensor in a list": lambda x: control_flow.write([x] * 9, x.size(0), x + 1)[4],
    "resizes by 0.7": lambda x: x[: interpolation.scaled_size(x.size(0), 0.7)],
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refused_only_if_the_deciding_size_is_open(reason):
    function, example = REFUSALS[reason], torch.zeros(4, 3, 2)
    with pytest.raises(RuntimeError, match=f"{reason}.* fixed"):
        exported(through_export, function, example, [0])
    assert_follows(through_export, function, example, [2], [torch.zeros(4, 3, 5)])
