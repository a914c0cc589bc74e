"""prior_box and box_coder."""

import math

import numpy as np
import pytest
import torch
from torch import inf, nan, ones

import torch_paddle_ops as ops
from support.harness import assert_values, bad_arguments

DECODE = "decode_center_size"
VARIANCES = [0.5, 0.25, 2.0, 1.0]


def sizes_in_pixels(device, *sizes, **options):
    maps, image = ones(1, 1, 1, 1, device=device), ones(1, 3, 64, 64)
    boxes = ops.prior_box(maps, image, *sizes, **options)[0][0, 0] * 64
    return boxes[:, 2:] - boxes[:, :2]


def test_order_of_a_cells_priors(device):
    sizes, options = ([8], [32], [4, 1, 0.25]), {"flip": True}
    assert_values(sizes_in_pixels(device, *sizes, **options), [[8, 8], [16, 4], [4, 16], [16, 16]])
    options["min_max_aspect_ratios_order"] = True
    assert_values(sizes_in_pixels(device, *sizes, **options), [[8, 8], [16, 16], [16, 4], [4, 16]])


def test_steps_offset_and_clipping(device):
    maps, image = ones(1, 1, 2, 1, device=device), ones(1, 3, 8, 16, device="meta")
    options = {"variance": VARIANCES, "steps": [4, 6], "offset": 0.25, "clip": True}
    boxes, variances = ops.prior_box(maps, image, 4, **options)
    assert_values(boxes, [[[[0, 0, 3 / 16, 3.5 / 8]]], [[[0, 5.5 / 8, 3 / 16, 1]]]])
    assert_values(variances, [[[VARIANCES]]] * 2)


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor, lambda v: torch.tensor([v])])
def test_encoding_with_each_form_of_the_variances(form, device):
    prior, box = (torch.tensor([b], device=device) for b in ([0.0, 0, 4, 8], [1.0, 4, 9, 12]))
    variances = form(VARIANCES)
    variances = variances.to(device) if torch.is_tensor(variances) else variances
    assert_values(ops.box_coder(prior, variances, box), [[[1.5, 2, math.log(2) / 2, 0]]])


@pytest.mark.parametrize("axis", [0, 1])
def test_decoding_undoes_encoding(axis, device):
    priors, boxes = (
        torch.rand(n, 2, 2, device=device).add(0.1).cumsum(1).flatten(1) for n in (3, 5)
    )
    variances = torch.rand_like(priors) + 0.5
    offsets = ops.box_coder(priors, variances, boxes).movedim(0, axis)
    decoded = ops.box_coder(priors, variances, offsets, DECODE, axis=axis).movedim(axis, 0)
    torch.testing.assert_close(decoded, boxes[:, None].expand(5, 3, 4))


def test_in_pixels_a_side_is_one_longer(device):
    prior, offsets = torch.tensor([[0.0, 0, 3, 3]]), torch.tensor([[[1, 0, math.log(2), 0]]])
    boxes = ops.box_coder(prior.to(device), None, offsets.to(device), DECODE, box_normalized=False)
    assert_values(boxes, [[[2, 0, 9, 3]]])


def test_a_hostile_box_spoils_only_its_own_results(device):
    hostile = [[nan] * 4, [-inf, -inf, inf, inf], [2, 2, 2, 2], [0, 0, 3e38, 3e38], [9, 9, 1, 1]]
    boxes = torch.tensor([[0, 0, 4, 4], *hostile], device=device)
    offsets = ops.box_coder(boxes, None, boxes)
    assert_values(offsets[0, 0], [0, 0, 0, 0])
    assert offsets[1].isnan().all() and offsets[:, 1].isnan().all()
    assert_values(ops.box_coder(boxes, None, offsets, DECODE)[0, 0], [0, 0, 4, 4])


MAPS, PRIORS, p, c = (ones(1, 1, 2, 2),) * 2, ones(3, 4), ops.prior_box, ops.box_coder
test_bad_arguments = bad_arguments(
    (p, (ones(2, 2), MAPS[0], [4]), {}, ValueError, "input should have shape"),
    (p, (*MAPS, []), {}, ValueError, "at least one size"),
    (p, (*MAPS, [-4]), {}, ValueError, "min_sizes should be positive"),
    (p, (*MAPS, ["4"]), {}, TypeError, "min_sizes should be a list of numbers"),
    (p, (*MAPS, [4], [5, 6]), {}, ValueError, "one size for each"),
    (p, (*MAPS, [4]), {"aspect_ratios": [0]}, ValueError, "aspect_ratios should be positive"),
    (p, (*MAPS, [4]), {"variance": [1]}, ValueError, "variance should hold 4 numbers"),
    (p, (*MAPS, [4]), {"steps": [nan, 1]}, ValueError, "steps should be finite"),
    (c, (ones(4), None, PRIORS), {}, ValueError, "prior_box should have shape"),
    (c, (PRIORS, ones(2, 4), PRIORS), {}, ValueError, "prior_box_var"),
    (c, (PRIORS, [1, 1], PRIORS), {}, ValueError, "should hold 4 numbers"),
    (c, (PRIORS, None, ones(2, 3, 4)), {}, ValueError, "target_box should have shape"),
    (c, (PRIORS, None, ones(3, 2, 4), DECODE), {}, ValueError, r"shape \(N, 3, 4\)"),
    (c, (PRIORS, None, PRIORS, "decode"), {}, ValueError, "code_type"),
    (c, (PRIORS, None, PRIORS), {"axis": 2}, ValueError, "axis should be 0 or 1"),
)
