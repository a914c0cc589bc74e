"""Seeded calls of NMS, with ties, duplicates, and boxes that are empty or inverted."""

import random

import torch


def random_call(seed, matrix):
    """The tensors and options of a call. Paddle takes all of them but nms_top_k=0."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    images, classes = rng.choice([1, 1, 2, 3]), rng.choice([1, 2, 5, 17])
    boxes = rng.choice([1, 9, 40, 130, 700 // classes])
    two_stage = not matrix and rng.random() < 0.3
    shape = (boxes, classes) if two_stage else (images, boxes)
    corners = torch.randint(rng.choice([4, 20, 200]), (*shape, 2))
    sizes = torch.randint(rng.choice([-1, 0, 3]), 12, (*shape, 2))
    scores = torch.rand(shape if two_stage else (images, classes, boxes)) ** rng.choice([1, 8])
    if rng.random() < 0.5:
        scores = (scores * 8).round() / 8 - rng.choice([0, 0, 0.5])
    dtype = rng.choice([torch.float32, torch.float32, torch.float64])
    tensors = {
        "bboxes": torch.cat([corners, corners + sizes], -1).to(dtype),
        "scores": scores.to(dtype),
    }
    if two_stage:
        tensors["rois_num"] = torch.randint(images, (boxes,)).bincount(minlength=images).int()
    options = {
        "score_threshold": rng.choice([-1.0, 0.0, 0.125, 0.125, 0.75]),
        "nms_top_k": rng.choice([-1, -1, 1, 7, 300]),
        "keep_top_k": rng.choice([-1, -1, 0, 1, 5, 30, 300]),
        "normalized": rng.random() < 0.5,
        "background_label": rng.choice([-1, -1, 0, classes - 1]),
    }
    if matrix:
        return tensors, options | {"post_threshold": rng.choice([-0.25, 0.0, 0.0625, 0.5])}
    options["nms_threshold"] = rng.choice([0.0, 0.25, 0.5, 0.875, 1.0])
    return tensors, options | {"nms_eta": rng.choice([1.0, 1.0, 0.9375, 0.5])}


def with_special_values(tensor):
    """A copy in which a tenth of the values are NaN, infinite, huge or 0."""
    specials = tensor.new_tensor([torch.nan, torch.nan, torch.inf, -torch.inf, 3e38, 0.0, -0.0])
    picks = specials[torch.randint(len(specials), tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < 0.1, picks, tensor)


def random_polygons(images, count, corners):
    """Outlines that wind once around a centre, either way, and are mostly not convex."""
    shape = (images, count, corners)
    angles = (torch.arange(corners) + 0.9 * torch.rand(shape)) * 2 * torch.pi / corners
    angles = angles * (2 * torch.randint(2, (images, count, 1)) - 1)
    offsets = torch.stack([angles.cos(), angles.sin()], -1) * (1 + 4 * torch.rand(*shape, 1))
    return (20 * torch.rand(images, count, 1, 2) + offsets).flatten(2)
