"""A tensor times a number, plus a number."""

from torch import Tensor

from ..translate import Old, Scalar, is_constant, translates


@translates("scale", Old("scale", scale=["ScaleTensor", "scale"]))
def scale(x: Tensor, scale: Scalar, *, bias: float = 0.0, bias_after_scale: bool = True) -> Tensor:
    """Every export ends each output with a scale of 1, which becomes no call at all."""
    dtype = x.dtype
    if not dtype.is_floating_point:  # Paddle first converts both numbers to the tensor's dtype
        scale = int(scale) if is_constant(scale) else scale.to(dtype)  # type: ignore[attr-defined]
        bias = int(bias)
    if bias and not bias_after_scale:
        x = x + bias
    if not (is_constant(scale) and scale == 1):
        x = x * scale
    return x + bias if bias and bias_after_scale else x
