import math

import pytest
import torch
import torch.nn.functional as F
from torch import ones

import torch_paddle_ops as ops
from support import layouts
from support.harness import (
    assert_rounded,
    assert_values,
    bad_arguments,
    check_against_reference,
    evaluate,
    every_dtype,
    inputs,
    kernels_run,
    leaf,
    over,
    rejects_label,
    transform_route,
)
from support.table import TABLE

ROWS = [row for row in TABLE if row.function is ops.cross_entropy]
LOG2, LOG4, INF = math.log(2), math.log(4), math.inf


@pytest.fixture
def tensor(device):
    return lambda values, **options: torch.tensor(values, device=device, **options)


@pytest.fixture(params=[(1, 0), (40, 0), (40, 60), (1, 5000)], ids=str)
def widen(request):
    """Repeats rows and adds masked classes, to send one small example down every path."""
    repeats, masked = request.param

    def apply(logits, label):
        padding = logits.new_full((len(logits), masked), -INF)
        if label.dim() == 2:
            label = torch.cat([torch.zeros_like(padding), label], 1).repeat(repeats, 1)
        else:
            label = torch.where(label < 0, label, label + masked).repeat(repeats)
        return torch.cat([padding, logits], 1).repeat(repeats, 1), label

    return apply


@over(ROWS)
@pytest.mark.parametrize(
    "shape", [(1, 262144), (3, 50257), (40000, 2), (70, 47), (33, 1000), (2, 130, 70)], ids=str
)
def test_from_two_classes_to_a_vocabulary(row, shape, device):
    for dtype in (torch.float32, torch.bfloat16):
        tensors = inputs(row, shape, dtype, device)
        check_against_reference(row, tensors)
    check_against_reference(row, {**tensors, "input": layouts.padded_rows(tensors["input"])})


@over(ROWS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16], ids=str)
def test_few_classes_in_rows_and_planes(row, dtype, device):
    """On CUDA these pass through shared memory, in packs if they are aligned."""
    for shape in [(700, 10), (150, 100), (40, 199), (2, 19, 304), (2, 21, 289), (2, 150, 72)]:
        tensors = inputs(row, shape, dtype, device)
        check_against_reference(row, tensors)
        check_against_reference(row, {**tensors, "input": layouts.odd_offset(tensors["input"])})


@over([row for row in ROWS if "soft" not in row.name and row.options["reduction"] != "none"])
def test_many_rows_and_many_blocks(row, device):
    shapes = [(800_003, 3)] if row.class_axis == -1 else [(2, 3, 270_000), (4200, 3, 32)]
    for shape in shapes:
        check_against_reference(row, inputs(row, shape, torch.bfloat16, device))


@over(ROWS)
@every_dtype
def test_address_of_an_operand_changes_no_bit(row, dtype, device):
    tensors = inputs(row, (9, 1001), dtype, device)
    expected = check_against_reference(row, tensors)
    for name, tensor in tensors.items():
        for offset in (1, 2, 3, 7):
            moved = torch.cat([tensor.flatten()[:offset], tensor.flatten()])[offset:]
            with kernels_run(row.kernel_name):
                actual = evaluate(row, {**tensors, name: moved.view_as(tensor)}, row.grads)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_agrees_with_torch_where_the_two_define_the_same_loss(smoothing, route, device):
    tensors = {"input": torch.randn(4, 19, 5, 6), "label": torch.randint(-1, 19, (4, 5, 6))}
    tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
    options = {"ignore_index": -1, "label_smoothing": smoothing}
    torch.testing.assert_close(
        evaluate(lambda t: ops.cross_entropy(**t, axis=1, **options), tensors, ["input"]),
        evaluate(lambda t: F.cross_entropy(*t.values(), **options), tensors, ["input"]),
    )


def test_classes_are_last_by_default(route, tensor):
    logits = tensor([[[0.0, 0.0], [0.0, -INF]]])
    assert_values(ops.cross_entropy(logits, tensor([[0, 0]]), reduction="none"), [[LOG2, 0]])


def test_a_single_row(route, tensor):
    assert_values(ops.cross_entropy(tensor([1.0, 1.0]), tensor(1), reduction="none"), LOG2)


def test_row_weight_is_the_label_times_the_weights(route, tensor):
    logits, weight = tensor([[0.0, 0.0]]), tensor([1.0, 3.0])
    loss = ops.cross_entropy(logits, tensor([0]), weight, reduction="sum", label_smoothing=0.5)
    assert_values(loss, (0.75 * 1 + 0.25 * 3) * LOG2)
    assert_values(ops.cross_entropy(logits, tensor([[0.5, 0.5]]), weight), LOG2)


@pytest.mark.parametrize("ignore_index", [-100, 2, 255])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("has_weight", [False, True])
@pytest.mark.parametrize("shape", [(9, 4), (50, 4), (9, 300)], ids=str)
def test_ignoring_rows_equals_dropping_them(
    shape, has_weight, smoothing, ignore_index, route, device
):
    logits, label = torch.randn(shape, device=device), torch.randint(2, shape[:1], device=device)
    weight = torch.rand(shape[1], device=device) if has_weight else None
    kept = torch.arange(shape[0], device=device) % 3 > 0
    logits[~kept], label[~kept] = torch.nan, ignore_index

    def step(logits, label):
        def loss(t):
            return ops.cross_entropy(t["x"], label, weight, ignore_index, label_smoothing=smoothing)

        return evaluate(loss, {"x": logits}, ["x"])

    loss, grad = step(logits, label)
    torch.testing.assert_close([loss, grad[kept]], step(logits[kept], label[kept]))
    assert (grad[~kept] == 0).all()


@pytest.mark.parametrize("label", [[1], [[0.0, 1.0, 0.0]]], ids=["index", "soft"])
def test_infinite_weight_of_a_class_that_does_not_occur(label, widen, route, tensor):
    logits, label = widen(tensor([[3.0, 3.0, -INF]]), tensor(label))
    weight = torch.full_like(logits[0], INF)
    weight[-2] = 2
    loss = ops.cross_entropy(logits.requires_grad_(), label, weight, reduction="none")
    loss.sum().backward()
    assert_values(loss.flatten()[-1], 2 * LOG2)
    assert_values(logits.grad[-1, -3:], [1, -1, 0])


def test_mean_of_ignored_or_weightless_rows_is_zero(route, tensor, device):
    for label, weight in [([-100, -100], None), ([0, 0], tensor([0.0, 1.0]))]:
        logits = leaf([[1.0, 2.0], [3.0, 4.0]], device)
        loss = ops.cross_entropy(logits, tensor(label), weight)
        loss.backward()
        assert loss.item() == 0
        assert (logits.grad == 0).all()


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(
    ("label_shape", "loss_shape"),
    [((2, 5), (2, 5)), ((2, 1, 5), (2, 1, 5)), ((2, 4, 5), (2, 1, 5))],
    ids=str,
)
def test_unreduced_shape(label_shape, loss_shape, smoothing, route, device):
    logits, label = torch.zeros(2, 4, 5, device=device), torch.zeros(label_shape, device=device)
    label[:, 0] = 1
    loss = ops.cross_entropy(logits, label, reduction="none", axis=1, label_smoothing=smoothing)
    torch.testing.assert_close(loss, torch.full(loss_shape, LOG4, device=device))


@pytest.mark.filterwarnings("ignore:.*only one class")
def test_what_a_label_means(route, tensor):
    logits = tensor([[0.0, -INF]])
    assert_values(ops.cross_entropy(logits, tensor([[True, False]])), 0)
    assert_values(ops.cross_entropy(logits, tensor([[1.0]])), INF)
    assert_values(ops.cross_entropy(logits, tensor([0]), soft_label=True, label_smoothing=0.1), INF)
    # With one class, only a floating label is a distribution: 2.0 would be a bad index.
    assert_values(ops.cross_entropy(tensor([[5.0]]), tensor([[2.0]])), 0)
    assert_values(ops.cross_entropy(tensor([[5.0]]), tensor([[-100]])), 0)


def test_no_classes(route, tensor, device):
    logits = torch.zeros(2, 0, device=device)
    assert_values(ops.cross_entropy(logits, logits, reduction="none"), [[0], [0]])
    assert_values(ops.cross_entropy(logits, tensor([-100, -100])), 0)


@every_dtype
@pytest.mark.parametrize("label", [[1], [[0.0, 1.0, 0.0]]], ids=["index", "soft"])
def test_masked_logits(label, dtype, widen, route, tensor):
    logits, label = widen(tensor([[3.0, 3.0, -INF]], dtype=dtype), tensor(label))
    loss = ops.cross_entropy(logits.requires_grad_(), label, reduction="none")
    loss.sum().backward()
    assert_values(loss.flatten()[-1], LOG2)
    assert_values(logits.grad[-1, -3:], [0.5, -0.5, 0])
    assert (logits.grad[:, :-3] == 0).all()


@pytest.mark.parametrize("size", [1e4, 1e30, 3e38, -3e38])
def test_logits_of_any_size(size, widen, route, tensor):
    logits, label = widen(tensor([[size, size]]), tensor([[0.25, 0.75]]))
    loss = ops.cross_entropy(logits.requires_grad_(), label, reduction="none")
    loss.sum().backward()
    assert_values(loss[-1], [LOG2])
    assert_values(logits.grad[-1, -2:], [0.25, -0.25])


@pytest.mark.parametrize("shape", [(1, 6000), (40, 40)], ids=str)
def test_smoothing_over_logits_masked_with_the_lowest_float(shape, device):
    logits = torch.full(shape, torch.finfo().min, device=device)
    logits[:, -1] = 0
    label = torch.full(shape[:1], shape[1] - 1, device=device)
    with kernels_run("cross_entropy"):
        loss = ops.cross_entropy(logits, label, reduction="none", label_smoothing=0.1)
    assert_values(loss, [0.1 * torch.finfo().max * (1 - 1 / shape[1])] * shape[0])


def test_loss_is_not_capped(route, tensor):
    assert_values(ops.cross_entropy(tensor([[0.0, 500.0]]), tensor([0])), 500)


@pytest.mark.parametrize("shape", [(1, 100000), (100000, 2)], ids=str)
def test_float16_does_not_overflow(shape, route, device):
    logits = torch.full(shape, 60000, dtype=torch.float16, device=device)
    loss = ops.cross_entropy(logits, torch.zeros(shape[0], device=device), label_smoothing=0.1)
    assert_rounded(loss, torch.tensor(math.log(shape[1])))


def test_gradient_for_a_label_that_does_not_sum_to_one(route, tensor, device):
    logits, label = leaf([[0.0, 0.0]], device), leaf([[2.0, 1.0]], device)
    ops.cross_entropy(logits, label.detach()).backward()
    assert_values(logits.grad, [[-0.5, 0.5]])
    ops.cross_entropy(logits, label).backward()
    assert_values(label.grad, [[LOG2, LOG2]])


@pytest.mark.parametrize("use_softmax", [True, False])
def test_gradient_of_a_soft_label(use_softmax, route, device):
    p = torch.tensor([[0.25, 0.75, 0.0]] * 3, device=device)
    label = leaf([[0.5, 0.5, 0], [0, 0, 0], [0, 0, 1]], device)
    input = p.log() if use_softmax else p
    with kernels_run(*["cross_entropy_label_backward"] * (route == "kernel")):
        ops.cross_entropy(input, label, reduction="sum", use_softmax=use_softmax).backward()
    assert_values(label.grad, [[LOG4, -math.log(0.75), 0]] * 3)


def test_probabilities(tensor, device):
    p = leaf([[0.25, 0.75, 0.0]] * 3, device)
    loss = ops.cross_entropy(p, tensor([0, 2, -100]), reduction="none", use_softmax=False)
    assert_values(loss, [LOG4, INF, 0])
    loss = ops.cross_entropy(p, tensor([0, 0, -100]), use_softmax=False)
    loss.backward()
    assert_values(p.grad, [[-2, 0, 0], [-2, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("bad", [300, -1, 0.5, torch.nan, 2 + 2**-22, 2**53 + 1])
@pytest.mark.parametrize("shape", [(3, 300), (64, 3), (1, 20)], ids=str)
def test_index_out_of_range_is_named(bad, shape, tensor, route, device):
    logits, label = torch.zeros(shape, device=device), tensor([0] * (shape[0] - 1) + [bad])
    with transform_route():
        assert ops.cross_entropy(logits, label).isnan()
    message = rf"0 to {shape[1] - 1}, or ignore_index \(-100\), but got {bad}"
    with rejects_label(device, IndexError, message):
        ops.cross_entropy(logits, label)
    with rejects_label(device, IndexError, message):
        ops.cross_entropy(logits, label, use_softmax=False)


INDICES = torch.tensor([0, 1])
test_bad_arguments = bad_arguments(
    (ops.cross_entropy, (ones(2, 3, 4), ones(2, 4)), {}, ValueError, r"\(2, 3\).*pass axis="),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"axis": 2}, ValueError, "axis"),
    (ops.cross_entropy, (ones(2, 3), INDICES, ones(2)), {}, ValueError, r"weight.*\(3,\)"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"soft_label": True}, TypeError, "soft_label"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"use_softmax": "no"}, TypeError, "use_softmax"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"prior_dist": ones(3)}, ValueError, "smoothing"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"label_smoothing": 2}, ValueError, "got 2"),
    (ops.cross_entropy, (ones(2, 3), INDICES), {"ignore_index": 2**63}, ValueError, "ignore_index"),
)
