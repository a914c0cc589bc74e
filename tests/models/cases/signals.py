"""Fourier transforms and frames."""

from functools import partial

from .case import case, floats, ints, old_operator, paddle, weight
from .complex_numbers import complexes

NORMS = ("backward", "forward", "ortho")


def transforms(names, **options):
    """Each with each normalization. Complex tensors come and go as pairs, to have gradients."""

    def build(x):
        x = paddle.as_complex(x) if x.shape[-1] == 2 else x
        functions = [partial(getattr(paddle.fft, name), x, **options) for name in names.split()]
        results = [function(norm=norm) for function in functions for norm in NORMS]
        return [paddle.as_real(y) if paddle.is_complex(y) else y for y in results]

    return build


case("fft_r2c", transforms("rfft ihfft fft ifft"), floats(-3, -7))
case("fft_r2c", transforms("rfft ihfft", n=4, axis=0), floats(7, -3))
case("fft_r2c", transforms("rfft ihfft fft", n=10), floats(7))
case("fft_r2c", transforms("rfft fft"), floats(3, 1))
case("fft_r2c", transforms("rfftn ihfftn fftn ifftn", axes=[2, 0]), floats(-5, 3, -6))
case("fft_r2c", transforms("rfft2", s=[3, 8]), floats(2, 4, 5, dtype="float64"))
case("fft_r2c", lambda x: [paddle.fft.ifft(x), paddle.fft.ihfft(x)], floats(-3, 6))
case("fft_c2c", transforms("fft ifft"), floats(-3, -7, 2))
case("fft_c2c", transforms("fftn ifftn", s=[4, 7], axes=[2, 0]), floats(5, 3, 6, 2))
case("fft_c2c", lambda z: paddle.fft.fftshift(paddle.fft.fft2(z)), complexes(3, 4))
case("fft_c2r", transforms("irfft hfft"), floats(-3, -4, 2))
case("fft_c2r", transforms("irfft hfft", n=7, axis=0), floats(4, -3, 2))
case("fft_c2r", transforms("irfft hfft", n=3), floats(3, 6, 2))
case("fft_c2r", transforms("irfft", n=12), floats(3, 2, dtype="float64"))
case("fft_c2r", transforms("irfftn hfftn", axes=[2, 0]), floats(-5, 3, -6, 2))
case("fft_c2r", transforms("irfft2 hfft2", s=[3, 5]), floats(-2, 4, 3, 2))


def filtered(x):
    spectrum = paddle.fft.rfft(x) * paddle.complex(weight(5), weight(5))
    return paddle.fft.irfft(spectrum, 9)


case("fft_filter", filtered, floats(-3, 9))

for _axis, _signal in [(-1, (-2, -11)), (0, (-11, 2, 3)), (0, (11,)), (-1, (4,))]:
    case("frame", lambda x, axis=_axis: paddle.signal.frame(x, 4, 3, axis), floats(*_signal))
case("frame", lambda x: paddle.signal.frame(x, 2, 5), ints(2, 3, 13))
for _axis, _frames in [(-1, (2, 4, -3)), (0, (-3, 5, 2, 4)), (0, (1, 4)), (-1, (3, 2))]:
    case(
        "overlap_add", lambda x, axis=_axis: paddle.signal.overlap_add(x, 3, axis), floats(*_frames)
    )
case("overlap_add", lambda x: paddle.signal.overlap_add(x, 1), ints(2, 3, 4, 5))


def two_sided(x, window):
    """Paddle's stft kernel fails if it is asked for both sides."""
    window.stop_gradient = True
    frames = paddle.signal.frame(x, 7, 3) * window.unsqueeze(1)
    return paddle.as_real(paddle.fft.fft(frames, axis=1, norm="ortho"))


def stft(**options):
    def build(x, window):
        window.stop_gradient = True
        if paddle.framework.in_pir_mode():
            return paddle.as_real(paddle._C_ops.stft(x, window, *options.values()))
        inputs = {"X": x, "Window": window}
        return paddle.as_real(old_operator("stft", inputs, dtype="complex64", **options))

    return build


case("stft", stft(n_fft=8, hop_length=3, normalized=False, onesided=True), floats(2, 21), floats(8))
TWO_SIDED = stft(n_fft=7, hop_length=3, normalized=True, onesided=False)
case("stft", TWO_SIDED, floats(1, 20), floats(7), reference=two_sided)
case("stft", stft(n_fft=7, hop_length=2, normalized=True, onesided=True), floats(3, 7), floats(7))


def spectrogram(x):
    return paddle.signal.stft(x, 8, 2, 6).abs() ** 2


def there_and_back(x):
    spectrum = paddle.signal.stft(x, 8, 2)
    return paddle.signal.istft(spectrum, 8, 2)


case("spectrogram", spectrogram, floats(2, 21))
case("istft", there_and_back, floats(2, 20))
