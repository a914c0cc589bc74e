"""Ways to hold the same values with other strides. Gaps are filled with NaN or a bad label."""

import torch


def _poisoned(shape, like):
    return like.new_full(shape, torch.nan if like.is_floating_point() else 99)


def reversed_dims(tensor):
    order = list(range(tensor.dim()))[::-1]
    return tensor.permute(order).contiguous().permute(order)


def channels_last(tensor):
    if tensor.dim() < 3:
        return tensor
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def odd_offset(tensor):
    return _poisoned((tensor.numel() + 1,), tensor)[1:].view(tensor.shape).copy_(tensor)


def every_other(tensor):
    return _poisoned((*tensor.shape, 2), tensor)[..., 0].copy_(tensor)


def padded_rows(tensor):
    if tensor.dim() == 0:
        return tensor
    width = tensor.shape[-1]
    return _poisoned((*tensor.shape[:-1], width + 3), tensor)[..., :width].copy_(tensor)


def expanded_batch(tensor):
    """The one layout that changes values: every sample becomes the first."""
    return tensor[:1].expand(tensor.shape) if tensor.dim() else tensor


DENSE = [reversed_dims, channels_last]
ALL = [*DENSE, odd_offset, every_other, padded_rows, expanded_batch]
