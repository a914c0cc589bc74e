import pytest
import torch
from torch import ones
from torch.utils._python_dispatch import TorchDispatchMode

import torch_paddle_ops as ops
from support import plain_nms
from support.harness import (
    DTYPES,
    assert_values,
    bad_arguments,
    kernels_run,
    needs_kernels,
    reference_route,
)
from support.nms_calls import random_call, with_special_values

KINDS = {"multiclass": (ops.multiclass_nms, ()), "matrix": (ops.matrix_nms, (0.0,))}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def detect(kind, bboxes, scores, threshold=0.0, nms_top_k=-1, keep_top_k=-1, **options):
    function, extra = KINDS[kind]
    options = {"background_label": -1, "return_index": True, **options}
    results = function(bboxes, scores, threshold, *extra, nms_top_k, keep_top_k, **options)
    return [result.cpu() for result in results]


def kept(kind, boxes, scores, device, *limits, **options):
    tensors = (
        torch.tensor([values], dtype=torch.float32, device=device) for values in (boxes, scores)
    )
    return detect(kind, *tensors, *limits, **options)[2].flatten().tolist()


@both_kinds
@pytest.mark.parametrize("batch", range(4))
def test_random_scenes(kind, batch, device, route, request):
    function = KINDS[kind][0]
    for seed in range(batch, request.config.getoption("cases") // 15, 4):
        tensors, options = random_call(seed, kind == "matrix")
        expected = getattr(plain_nms, kind)(**tensors, **options)
        if seed % 3 == 0:
            tensors["scores"] = tensors["scores"].mT.contiguous().mT
        on_device = {name: tensor.to(device) for name, tensor in tensors.items()}
        actual = function(**on_device, **options, return_index=True)
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=0, check_device=False, msg=lambda m, s=seed: f"{s}: {m}"
        )


@both_kinds
@needs_kernels
def test_reference_matches_the_kernel_on_any_values_dtypes_and_strides(kind, device):
    function = KINDS[kind][0]
    for seed in range(120):
        tensors, options = random_call(seed, kind == "matrix")
        for name, dtype in [("bboxes", DTYPES[seed % 4]), ("scores", DTYPES[seed // 4 % 4])]:
            tensor = with_special_values(tensors[name]).to(device, dtype)
            tensors[name] = torch.stack([tensor, tensor], -1)[..., 0] if seed % 3 else tensor
        if kind == "multiclass" and seed % 5 == 0:
            options["nms_threshold"] = [torch.inf, -1.0, 3.0, -torch.inf][seed // 5 % 4]
            options["nms_eta"] = [0.99, 0.0, -1.0][seed // 5 % 3]
        with kernels_run(function.__name__):
            expected = function(**tensors, **options, return_index=True)
        with reference_route():
            actual = function(**tensors, **options, return_index=True)
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda m, s=seed: f"{s}: {m}"
        )


@pytest.mark.parametrize("nms_eta", [1.0, 0.999])
def test_chain_in_which_each_box_decides_the_next(nms_eta, device, route):
    """Neighbours have an IoU of 2/3, and the next but one an IoU of 3/7."""
    boxes = [[left, 0, left + 5, 1] for left in range(301)]
    options = {"nms_threshold": 0.6, "nms_eta": nms_eta}
    assert kept("multiclass", boxes, [[1] * 301], device, **options) == list(range(0, 301, 2))


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if torch.is_tensor(result):
            self.elements = max(self.elements, result.numel())
        return result


@both_kinds
def test_reference_never_holds_every_pair_of_boxes(kind, device):
    corners = 2.0 * torch.arange(3000, device=device).view(1, -1, 1).expand(1, -1, 2)
    boxes, scores = torch.cat([corners, corners + 1], -1), ones(1, 1, 3000, device=device)
    with reference_route(), LargestTensor() as largest:
        assert detect(kind, boxes, scores)[1].tolist() == [3000]
    assert 3000 < largest.elements < 150 * 3000


def test_iou_on_the_threshold_stays_and_a_nan_suppresses(device, route):
    half = [[0, 0, 2, 2], [0, 0, 2, 1]]
    assert kept("multiclass", half, [[2, 1]], device, nms_threshold=0.5) == [0, 1]
    assert kept("multiclass", half, [[2, 1]], device, nms_threshold=0.5, normalized=False) == [0]
    points = [[1, 1, 1, 1], [1, 1, 1, 1], [2, 2, 2, 2]]
    assert kept("multiclass", points, [[3, 2, 1]], device, nms_threshold=1.0) == [0, 2]
    assert kept("matrix", points, [[3, 2, 1]], device) == [0, 1, 2]


def test_eta_lowers_the_threshold_for_boxes_kept_before(device, route):
    boxes = [[0, 0, 10, 10], [50, 50, 60, 60], [0, 0, 10, 6]]
    options = {"nms_threshold": 0.8, "nms_eta": 0.8}
    assert kept("multiclass", boxes, [[3, 2, 1]], device, **options) == [0, 1]
    assert kept("multiclass", boxes, [[3, 1, 2]], device, **options) == [0, 2, 1]


def test_order_of_rows_and_of_ties(device, route):
    boxes, scores = [[0, 0, 1, 1], [2, 2, 3, 3]], [[1, 2], [3, 2]]
    assert kept("multiclass", boxes, scores, device) == [1, 0, 0, 1]
    assert kept("matrix", boxes, scores, device) == [0, 1, 1, 0]
    assert kept("multiclass", boxes, scores, device, 0, -1, 2) == [1, 0]
    assert kept("multiclass", boxes, [[-0.0, 0.0]], device, -1, 1) == [0]


def test_gaussian_decay(device, route):
    boxes = torch.tensor([[[0.0, 0, 4, 4], [0, 0, 4, 2], [0, 0, 4, 1]]], device=device)
    out = detect("matrix", boxes, ones(1, 1, 3, device=device), use_gaussian=True)[0]
    assert_values(out[:, 1].log(), [0, -2 / 16, -2 / 4])


@both_kinds
def test_best_boxes_hidden_behind_many_duplicates(kind, device, route):
    """The search must go on past its first rounds, on several threads."""
    boxes = torch.tensor([0.0, 0, 1, 1]).repeat(1, 2000, 1)
    boxes[0, -2:] += torch.tensor([[2.0], [4.0]])
    scores = torch.zeros(1, 140, 2000)
    scores[0, 139] = torch.linspace(1, 0.5, 2000)
    index = detect(kind, boxes.to(device), scores.to(device), 0.1, -1, 3)[2]
    assert index.flatten().tolist() == [0, 1998, 1999]


@both_kinds
@pytest.mark.parametrize("scores", ["constant", "two values", "rising"])
@pytest.mark.parametrize("is_box_major", [False, True])
def test_scores_that_tie_or_rise(kind, scores, is_box_major, device, route):
    """No bound skips these, so the CPU gives up its rounds and searches class by class."""
    shape = (1, 5, 400)
    values = {
        "constant": torch.full(shape, 0.5),
        "two values": torch.randint(1, 3, shape) / 4,
        "rising": torch.linspace(0.1, 1, 2000).view(shape),
    }[scores]
    values = values.mT.contiguous().mT if is_box_major else values
    corners = torch.randint(3, (1, 400, 2)).float()
    boxes = torch.cat([corners, corners + 4], -1)
    for keep_top_k in (3, 40):
        actual = detect(kind, boxes.to(device), values.to(device), 0.0, 100, keep_top_k)
        limits = (0.0, *KINDS[kind][1], 100, keep_top_k)
        expected = getattr(plain_nms, kind)(boxes, values, *limits, background_label=-1)
        torch.testing.assert_close(actual, list(expected), rtol=0, atol=0)


@pytest.mark.parametrize(("post_threshold", "keep_top_k"), [(0.0, 30), (0.0, 300), (0.5, -1)])
def test_decay_that_stops_early_loses_nothing(post_threshold, keep_top_k, device, route):
    corners = 100 * torch.rand(1, 900, 2)
    boxes, scores = torch.cat([corners, corners + 5], -1), torch.randint(9, (1, 1, 900)) / 8
    options = {"score_threshold": 0.0, "post_threshold": post_threshold, "nms_top_k": -1}
    options |= {"keep_top_k": keep_top_k, "background_label": -1}
    actual = ops.matrix_nms(boxes.to(device), scores.to(device), **options, return_index=True)
    expected = plain_nms.matrix(boxes, scores, **options)
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("form", ["multiclass", "matrix", "two-stage"])
@pytest.mark.parametrize("keep_top_k", [-1, 1025, 3000])
def test_thousands_of_detections_in_an_image(form, keep_top_k, device):
    """CUDA merges them from sorted runs of 1,024, here in three passes, one and two."""
    corners = torch.randint(100, (3, 150, 2)).float()
    boxes, scores = torch.cat([corners, corners + 4], -1), torch.randint(1, 50, (3, 30, 150)) / 64
    scores[0, :, 40:] = scores[1] = 0  # a few more than one run, and none
    tensors = {"bboxes": boxes, "scores": scores}
    if form == "two-stage":
        tensors["bboxes"] = boxes.view(-1, 1, 4).expand(-1, 30, 4)
        tensors["scores"] = scores.mT.flatten(0, 1)
        tensors["rois_num"] = torch.tensor([150, 140, 160])
    kind = "matrix" if form == "matrix" else "multiclass"
    options = {"score_threshold": 0.0, "nms_top_k": -1, "keep_top_k": keep_top_k}
    options |= {"post_threshold": 0.0} if kind == "matrix" else {}
    expected = getattr(plain_nms, kind)(**tensors, **options)
    assert expected[1][0] > 1024 and (keep_top_k != -1 or expected[1][2] > 4096)
    function = KINDS[kind][0]
    with kernels_run(function.__name__):
        on_device = {name: tensor.to(device) for name, tensor in tensors.items()}
        actual = function(**on_device, **options, return_index=True)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def test_crowded_image_in_a_large_batch(device):
    """CUDA gives each of so many images only two blocks, which take its three runs in turn."""
    corners = 2 * torch.arange(1100.0).view(1, -1, 1).expand(1024, -1, 2)
    boxes, scores = torch.cat([corners, corners + 1], -1), torch.zeros(1024, 2, 1100)
    scores[0] = torch.randperm(2200).view(2, 1100) + 1
    out, counts, _ = detect("matrix", boxes.to(device), scores.to(device))
    assert counts.tolist() == [2200] + [0] * 1023
    assert out[:, 1].tolist() == list(range(2200, 0, -1))


@both_kinds
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0), (2, 3, 4)], ids=str)
def test_nothing_found(kind, shape, device, route):
    boxes, scores = ones(shape[0], shape[2], 4, device=device), ones(shape, device=device)
    for limits in [(1.0, -1, -1), (0.0, 0, -1), (0.0, -1, 0)]:
        out, counts, index = detect(kind, boxes.half(), scores.half(), *limits)
        assert (out.shape, out.dtype, index.shape) == ((0, 6), torch.float32, (0, 1))
        assert counts.tolist() == [0] * shape[0]


@both_kinds
def test_nan_and_infinite_values(kind, device, route):
    specials = torch.tensor([torch.nan, torch.inf, -torch.inf, 0, 1, 2, 3e38])
    boxes, scores = specials[torch.randint(7, (2, 300, 4))], specials[torch.randint(7, (2, 3, 300))]
    out, counts, index = detect(kind, boxes.to(device), scores.to(device), -torch.inf, 200, 50)
    assert len(out) == counts.sum() > 0 and not out[:, 1].isnan().any()
    torch.testing.assert_close(out[:, 2:], boxes.view(-1, 4)[index[:, 0]], equal_nan=True)


@both_kinds
def test_class_257_in_bfloat16_and_mixed_dtypes(kind, device, route):
    boxes = torch.tensor([[[0, 0, 1, 1.001]]], dtype=torch.float64, device=device)
    scores = (torch.arange(300, device=device) == 257).bfloat16().view(1, 300, 1).requires_grad_()
    assert detect(kind, boxes.bfloat16(), scores)[0].tolist() == [[257, 1, 0, 0, 1, 1]]
    out = detect(kind, boxes, scores)[0]
    assert out.tolist() == [[257, 1, 0, 0, 1, 1.001]] and not out.requires_grad


@both_kinds
def test_only_what_is_asked_for_is_returned(kind, device, route):
    function, extra = KINDS[kind]
    arguments = (ones(1, 1, 4, device=device), ones(1, 2, 1, device=device), 0.0, *extra, -1, -1)
    assert [result is None for result in function(*arguments)] == [False, False, True]
    assert function(*arguments, return_rois_num=False)[1] is None


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.uint64], ids=str)
def test_two_stage_with_an_empty_image(dtype, device, route):
    boxes = torch.arange(3.0, device=device).view(3, 1, 1).expand(3, 2, 4)
    scores = torch.tensor([[1.0, 0], [2, 3], [4, 0]], device=device)
    shares = torch.tensor([1, 0, 2], dtype=dtype, device=device)
    _, counts, index = detect("multiclass", boxes, scores, rois_num=shares)
    assert (counts.tolist(), index.flatten().tolist()) == ([1, 0, 3], [0, 2, 4, 3])


ONE_STAGE, TWO_STAGE = (ones(2, 5, 4), ones(2, 3, 5)), (ones(5, 3, 4), ones(5, 3), 0.1, -1, -1)
VAST = ones(()).expand(2**16, 2**15, 4), ones(()).expand(2**16, 1, 2**15)
nms, shares = ops.multiclass_nms, lambda *counts: {"rois_num": torch.tensor(counts)}

test_bad_arguments = bad_arguments(
    (nms, (ones(2, 5, 10), ones(2, 3, 5), 0.1, -1, -1), {}, ValueError, "polygons may have"),
    (nms, (ones(5, 3, 8), *TWO_STAGE[1:]), shares(5), ValueError, "without rois_num"),
    (ops.matrix_nms, (ones(2, 5, 8), ones(2, 3, 5), 0.1, 0.1, -1, -1), {}, ValueError, "polygons"),
    (nms, (ones(5, 4), ones(3, 5), 0.1, -1, -1), {}, ValueError, "three dimensions"),
    (nms, (ones(2, 5, 4), ones(2, 5, 3), 0.1, -1, -1), {}, ValueError, "pass scores.mT"),
    (nms, (ones(2, 5, 4).int(), ones(2, 3, 5), 0.1, -1, -1), {}, TypeError, "bboxes.float"),
    (nms, (*ONE_STAGE, 0.1, -2, -1), {}, ValueError, "nms_top_k should be 0 or more, or -1"),
    (nms, (*ONE_STAGE, 0.1, -1, 0.5), {}, TypeError, "keep_top_k should be an int"),
    (nms, (*ONE_STAGE, torch.nan, -1, -1), {}, ValueError, "score_threshold"),
    (nms, (*ONE_STAGE, 0.1, -1, -1), shares(2, 3), ValueError, "with rois_num"),
    (nms, TWO_STAGE, {}, ValueError, "needs rois_num"),
    (nms, TWO_STAGE, shares(2, 2), ValueError, "add up to the 5 boxes, but adds up to 4"),
    (nms, TWO_STAGE, shares(-1, 6), ValueError, "counts from 0 to 5, but got -1"),
    (nms, TWO_STAGE, shares(2.0, 3.0), TypeError, "rois_num should hold integers"),
    (ops.matrix_nms, (ones(5, 3, 4), ones(5, 3), 0.1, 0.1, -1, -1), {}, ValueError, "scores"),
)


@both_kinds
def test_sizes_that_the_results_cannot_hold_are_refused(kind, route):
    with pytest.raises(ValueError, match=r"int32 index, but scores has shape \[65536, 1, 32768\]"):
        detect(kind, *VAST)
    with pytest.raises(ValueError, match=r"at most 2\^24 classes, but got 16777217"):
        detect(kind, ones(1, 1, 4), ones(()).expand(1, 2**24 + 1, 1))
