"""What torch has only as a part of istft."""

import torch
from torch import Tensor


def overlap_add(frames: Tensor, hop_length: int) -> Tensor:
    """From (..., frame_length, frames) to (..., samples). F.fold would refuse integers."""
    *batch, frame_length, count = frames.shape
    starts = torch.arange(count, device=frames.device) * hop_length
    samples = torch.arange(frame_length, device=frames.device)[:, None] + starts
    silence = frames.new_zeros(*batch, (count - 1) * hop_length + frame_length)
    return silence.index_add(-1, samples.flatten(), frames.flatten(-2))
