"""Every row of the table against its float64 reference."""

import dataclasses
import math

import pytest
import torch

import torch_paddle_ops as ops
from support import layouts
from support.harness import (
    DTYPES,
    check_against_reference,
    each,
    evaluate,
    every_dtype,
    every_row,
    inputs,
    kernels_run,
    leaves,
    over,
    reference_route,
    rows_of_any_shape,
    upstream_for,
)
from support.table import TABLE

# Short and long rows, whole vectors and tails, one tile and many, (N, 1) and a lone element.
SHAPES = [(1,), (67,), (37, 1), (5, 16), (3, 2100), (700, 3), (1, 1, 1), (3, 5, 7), (2, 3, 16, 24)]
LARGE_SHAPES = [(70001,), (9, 3, 2600), (1500, 8, 3), (130, 600)]
LABEL_DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
LABEL_DTYPES += [torch.uint16, torch.uint32, torch.uint64, *DTYPES]


def fitting(row, shapes):
    return row.shapes or [shape for shape in shapes if len(shape) >= row.min_rank]


@every_row
@every_dtype
def test_matches_reference(row, dtype, device):
    for shape in fitting(row, SHAPES):
        results = check_against_reference(row, inputs(row, shape, dtype, device))
        expected = torch.promote_types(dtype, torch.float32) if row.widens else dtype
        assert {result.dtype for result in results if result.is_floating_point()} == {expected}


@every_row
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.usefixtures("_no_shortcut_to_torch")
def test_many_blocks(row, dtype, device):
    for shape in fitting(row, LARGE_SHAPES):
        check_against_reference(row, inputs(row, shape, dtype, device))


@rows_of_any_shape
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16], ids=str)
def test_vector_tails(row, dtype, device):
    for length in [*range(1, 10), 15, 16, 17, 31, 32, 33, 47, 63, 65]:
        check_against_reference(row, inputs(row, (2, 1, length)[-row.min_rank :], dtype, device))


@every_row
@pytest.mark.parametrize("layout", layouts.ALL, ids=lambda layout: layout.__name__)
def test_layouts(row, layout, device):
    for shape, dtype in [((3, 4, 5, 6), torch.float32), ((2, 8, 3, 40), torch.bfloat16)]:
        tensors = inputs(row, shape, dtype, device)
        for moved in [set(tensors), *({name} for name in tensors if len(tensors) > 1)]:
            check_against_reference(
                row, {name: layout(t) if name in moved else t for name, t in tensors.items()}
            )
        check_against_reference(row, tensors, upstream=lambda out: layout(upstream_for(out)))


@over([row for row in TABLE if row.keeps_layout])
@pytest.mark.parametrize("layout", layouts.DENSE, ids=lambda layout: layout.__name__)
def test_dense_layout_is_kept(row, layout, device):
    tensors = {name: layout(t) for name, t in inputs(row, (3, 4, 5, 6), device=device).items()}
    main = next(iter(tensors))
    results = evaluate(row, tensors, (main,), lambda out: layout(upstream_for(out)))
    for result in results if row.class_axis is None else results[1:]:
        assert result.stride() == layout(result.contiguous()).stride()


@over([row for row in TABLE if row.grads])
def test_expanded_gradient(row, device):
    check_against_reference(
        row,
        inputs(row, (5, 3, 70), device=device),
        upstream=lambda out: out.new_full((), 0.5).expand_as(out),
    )


@over([row for row in TABLE if len(row.grads + row.rare_grads) > 1 or row.rare_grads])
def test_each_gradient_alone_and_all_together(row, device):
    tensors, names = inputs(row, (3, 4, 9), device=device), row.grads + row.rare_grads
    for wrt in [*((name,) for name in names), names]:
        check_against_reference(row, tensors, wrt)


@over([row for row in TABLE if row.labels])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_label_dtype_changes_nothing(row, dtype, device):
    tensors = inputs(row, (3, 4, 24), dtype, device)
    expected = evaluate(row, tensors, row.grads)
    for name in row.labels:
        for label_dtype in LABEL_DTYPES:
            label = tensors[name].to(label_dtype)
            if torch.equal(label.double(), tensors[name].double()):
                with kernels_run(row.kernel_name):
                    actual = evaluate(row, {**tensors, name: label}, row.grads)
                torch.testing.assert_close(actual[1:], expected[1:], rtol=0, atol=0)
                # On CUDA a rare dtype takes another kernel, which sums in another order.
                exactly = {"rtol": 0, "atol": 0} if actual[0].dim() else {}
                torch.testing.assert_close(actual[0], expected[0], **exactly)


@over([row for row in TABLE if row.labels])
def test_labels_are_not_rounded_to_half(row, device):
    tensors = inputs(row, (3, 4, 24), torch.float32, device)
    check_against_reference(
        row,
        {
            n: t if n in row.labels or not t.is_floating_point() else t.half()
            for n, t in tensors.items()
        },
    )


@over([row for row in TABLE if len(row.grads) == 2])
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.float64),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.bfloat16),
    ],
    ids=str,
)
def test_mixed_operands_promote(row, dtypes, device):
    tensors = inputs(row, (3, 4, 24), device=device)
    for pair in (dtypes, dtypes[::-1]):
        mixed = {**tensors, **{n: tensors[n].to(d) for n, d in zip(row.grads, pair, strict=True)}}
        results = check_against_reference(row, mixed)
        assert [result.dtype for result in results] == [torch.promote_types(*pair), *pair]


@rows_of_any_shape
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)], ids=str)
def test_empty(row, shape, device):
    tensors = inputs(row, shape, device=device)
    output, *grads = check_against_reference(row, tensors)
    if next(iter(tensors.values())).numel():
        return  # the table always gives cross entropy some classes
    assert all((grad == 0).all() for grad in grads)
    if row.options.get("reduction") == "sum":
        assert output.item() == 0
    if row.options.get("reduction") == "mean":
        assert output.isnan().item()


@over([row for row in TABLE if row.grads])
@every_dtype
def test_nan_in_gives_nan_out(row, dtype, device):
    for name in row.grads:
        tensors = inputs(row, (2, 3, 20), dtype, device)
        # A probability is read only where its label is not 0.
        tensors[name].view(-1)[-1 if row.options.get("use_softmax", True) else -20 :] = torch.nan
        assert check_against_reference(row, tensors)[0].isnan().any()


@over([row for row in TABLE if set(row.labels) & {*row.rare_grads} or "focal" in row.name])
@pytest.mark.parametrize("value", [-0.5, -1e-7, 1.0000001, 2, 255, torch.inf, torch.nan])
def test_kernel_and_reference_agree_on_labels_out_of_range(row, value, device):
    for gamma in (0.5, 1, 2, 3) if "focal" in row.name else (None,):
        row = dataclasses.replace(row, options=row.options | ({"gamma": gamma} if gamma else {}))
        for name in row.labels:
            tensors = inputs(row, (3, 4, 24), device=device)
            if not tensors[name].is_floating_point():
                continue
            tensors[name].view(-1)[::3] = value
            with kernels_run(row.kernel_name):
                actual = evaluate(row, tensors, row.grads)
            with reference_route():
                expected = evaluate(row, tensors, row.grads)
            if not math.isfinite(value) and not expected[0].isfinite().all():
                # Whether a spoilt loss is inf or NaN depends on the order of its terms.
                actual, expected = (r[0].nan_to_num(*[torch.inf] * 3) for r in (actual, expected))
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5, equal_nan=True)


@every_row
def test_result_is_not_a_view(row, device):
    tensors = leaves(inputs(row, device=device), row.grads)
    outputs = each(row(tensors))
    for output in outputs:
        assert output._base is None
        assert all(output.data_ptr() != tensor.data_ptr() for tensor in tensors.values())
    if row.grads:
        outputs[0].relu_().sum().backward()
        expected = evaluate(lambda t: each(row(t))[0].relu(), tensors, row.grads, torch.ones_like)
        torch.testing.assert_close([tensors[name].grad for name in row.grads], expected[1:])


@over([row for row in TABLE if row.grads])
def test_incoming_gradient_is_not_written(row, device):
    tensors = leaves(inputs(row, device=device), row.grads)
    output = each(row(tensors))[0]
    grad = upstream_for(output)
    output.backward(grad)
    assert torch.equal(grad, upstream_for(output))


@every_row
def test_same_bits_on_any_number_of_threads(row, device):
    threads = torch.get_num_threads()
    # Under AVX-512, the backward of torch's softmax rounds otherwise on one thread.
    wrt = () if row.options.get("return_softmax") else row.grads
    shapes = [(24, 7, 1100), (9000, 5, 3)]
    if row.syncs:  # enough for threads to share one image, and a batch
        row, shapes = dataclasses.replace(row, shapes=()), [(1, 2000, 70), (8, 30, 70)]
    for shape in shapes:
        tensors, results = inputs(row, shape, device=device), []
        try:
            for count in (1, 3, 2):
                torch.set_num_threads(count)
                results.append(evaluate(row, tensors, wrt))
        finally:
            torch.set_num_threads(threads)
        torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


@over([row for row in TABLE if not row.oracle])
@every_dtype
def test_reference_rounds_like_the_kernel(row, dtype, device):
    tensors = inputs(row, (3, 4, 24), dtype, device)
    with kernels_run(row.kernel_name):
        actual = evaluate(row, tensors, row.grads)
    with reference_route():
        torch.testing.assert_close(evaluate(row, tensors, row.grads), actual)


def test_every_bfloat16_value_rounds_as_in_torch(device):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(torch.bfloat16)
    with kernels_run("elementwise_mul", "elementwise_sub"):
        actual = [ops.elementwise_mul(x, x.roll(12345), 0), ops.elementwise_sub(x, x.roll(200), 0)]
    expected = [(x.float() * x.roll(12345)).bfloat16(), (x.float() - x.roll(200)).bfloat16()]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
