"""Fourier transforms, and cutting a signal into frames."""

from typing import Literal

import torch
from torch import Tensor

from ..runtime import signals
from ..translate import Old, UnsupportedError, call, translates
from ._complex import narrowed, widened

Normalization = Literal["backward", "forward", "ortho"]


@translates("fft_c2c", Old("fft_c2c"))
def fft(x: Tensor, *, axes: list[int], normalization: Normalization, forward: bool) -> Tensor:
    transform = torch.fft.fftn if forward else torch.fft.ifftn
    return call(transform, x, dim=axes, norm=normalization)


@translates("fft_r2c", Old("fft_r2c"))
def fft_of_real(
    x: Tensor, *, axes: list[int], normalization: Normalization, forward: bool, onesided: bool
) -> Tensor:
    if onesided:
        transform = torch.fft.rfftn if forward else torch.fft.ihfftn
        spectrum = call(transform, widened(x), dim=axes, norm=normalization)
    else:
        spectrum = fft(widened(x), axes=axes, normalization=normalization, forward=forward)
    # torch inverts by conjugating, and may leave that as a lazy view, which .numpy() refuses.
    return spectrum if forward else spectrum.resolve_conj()


@translates("fft_c2r", Old("fft_c2r"))
def fft_to_real(
    x: Tensor,
    *,
    axes: list[int],
    normalization: Normalization,
    forward: bool,
    last_dim_size: int = 0,
) -> Tensor:
    transform = torch.fft.hfftn if forward else torch.fft.irfftn
    unchanged = [-1] * (len(axes) - 1)
    sizes = [*unchanged, last_dim_size] if last_dim_size else None
    return narrowed(call(transform, x, s=sizes, dim=axes, norm=normalization), x)


@translates("stft", Old("stft"))
def stft(
    x: Tensor, window: Tensor, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Tensor:
    """Paddle has already padded the signal and the window, with other operators."""
    _check_positive(n_fft=n_fft, hop_length=hop_length)
    return call(
        torch.stft,
        widened(x),
        n_fft,
        hop_length,
        window=widened(window),
        center=False,
        normalized=normalized,
        onesided=onesided,
        return_complex=True,
    )


@translates("frame", Old("frame"))
def frame(x: Tensor, *, frame_length: int, hop_length: int, axis: Literal[0, -1] = -1) -> Tensor:
    """The result is (frames, frame_length, ...) for axis 0, or else (..., frame_length, frames)."""
    _check_positive(frame_length=frame_length, hop_length=hop_length)
    frames = x.unfold(axis, frame_length, hop_length)
    return frames.movedim(-1, 1 if axis == 0 else -2)


@translates("overlap_add", Old("overlap_add"))
def overlap_add(x: Tensor, *, hop_length: int, axis: Literal[0, -1] = -1) -> Tensor:
    """It takes the layouts that `frame` gives."""
    _check_positive(hop_length=hop_length)
    if axis == -1:
        return call(signals.overlap_add, x, hop_length)
    return call(signals.overlap_add, x.movedim([0, 1], [-1, -2]), hop_length).movedim(-1, 0)


def _check_positive(**lengths: int) -> None:
    for name, length in lengths.items():
        if length <= 0:
            raise UnsupportedError(f"{name}={length}")
