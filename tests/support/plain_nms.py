"""A slow and plain reading of the manual's two kinds of NMS, in the dtype of the scores."""

import numpy as np
import torch


def iou(box, others, normalized):
    n = box.dtype.type(not normalized)

    def area(b):
        width, height = b[..., 2] - b[..., 0], b[..., 3] - b[..., 1]
        return np.where((width < 0) | (height < 0), 0, (width + n) * (height + n))

    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + n
    shared = sides[:, 0] * sides[:, 1]
    apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(1)
    with np.errstate(all="ignore"):
        return np.where(apart, 0, shared / (area(box) + area(others) - shared))


def first(items, count):
    return items if count == -1 else items[:count]


def candidates(scores, threshold, top_k):
    above = np.flatnonzero(scores > scores.dtype.type(threshold))
    return first(sorted(above, key=lambda box: -scores[box]), top_k)


def images_of(bboxes, scores, rois_num):
    """For each image, its boxes (C, B, 4), their scores (C, B) and their flat indices (C, B)."""
    bboxes, scores = bboxes.numpy(), scores.numpy()
    index = np.arange(bboxes.size // 4).reshape(bboxes.shape[:2])
    if rois_num is None:
        for boxes, values, flat in zip(bboxes, scores, index, strict=True):
            yield np.tile(boxes, (len(values), 1, 1)), values, np.tile(flat, (len(values), 1))
        return
    ends = rois_num.cumsum(0).tolist()
    for part in map(slice, [0, *ends], ends):
        yield bboxes[part].swapaxes(0, 1), scores[part].T, index[part].T


def detect(images, dtype, search, keep_top_k, background, order):
    """search(boxes, scores) gives the (score, box) that stay in a class, in their order."""
    rows, counts, index = [], [], []
    for boxes, scores, flat in images:
        classes = [c for c in range(len(scores)) if c != background]
        found = [(s, c, b) for c in classes for s, b in search(boxes[c], scores[c])]
        found = sorted(first(sorted(found, key=lambda pick: -pick[0]), keep_top_k), key=order)
        rows += [[c, float(s), *boxes[c, b].tolist()] for s, c, b in found]
        index += [flat[c, b] for _, c, b in found]
        counts.append(len(found))
    return (
        torch.tensor(rows, dtype=dtype).view(-1, 6),
        torch.tensor(counts, dtype=torch.int32),
        torch.tensor(index, dtype=torch.int32).view(-1, 1),
    )


def multiclass(
    bboxes,
    scores,
    score_threshold,
    nms_top_k,
    keep_top_k,
    nms_threshold=0.3,
    normalized=True,
    nms_eta=1.0,
    background_label=-1,
    return_index=True,
    rois_num=None,
):
    def search(boxes, scores):
        kept, limit, eta = [], scores.dtype.type(nms_threshold), scores.dtype.type(nms_eta)
        for box in candidates(scores, score_threshold, nms_top_k):
            if (iou(boxes[box], boxes[kept], normalized) <= limit).all():
                kept.append(box)
                limit = limit * eta if eta < 1 and limit > 0.5 else limit
        return [(scores[box], box) for box in kept]

    def order(pick):
        return pick[1] if rois_num is None else pick[1:]

    images = images_of(bboxes, scores, rois_num)
    return detect(images, scores.dtype, search, keep_top_k, background_label, order)


def matrix(
    bboxes,
    scores,
    score_threshold,
    post_threshold,
    nms_top_k,
    keep_top_k,
    use_gaussian=False,
    gaussian_sigma=2.0,
    background_label=0,
    normalized=True,
    return_index=True,
):
    def search(boxes, scores):
        chosen = candidates(scores, score_threshold, nms_top_k)
        most = np.zeros(len(chosen), scores.dtype)
        for i, box in enumerate(chosen):
            u, m = iou(boxes[box], boxes[chosen[:i]], normalized), most[:i]
            most[i] = np.fmax.reduce(u, initial=0)
            with np.errstate(all="ignore"):
                decay = (
                    np.exp((m * m - u * u) * gaussian_sigma) if use_gaussian else (1 - u) / (1 - m)
                )
                score = scores[box] * np.fmin.reduce(decay, initial=1)
            if score > scores.dtype.type(post_threshold):
                yield score, box

    images = images_of(bboxes, scores, None)
    return detect(images, scores.dtype, search, keep_top_k, background_label, lambda pick: 0)
