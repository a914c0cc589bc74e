"""Making complex tensors, and taking them apart."""

import torch
from torch import Tensor

from ..runtime import exportable
from ..translate import Old, call, translates
from ._complex import narrowed, widened


@translates("complex", Old("complex", real="X", imag="Y"))
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return call(torch.complex, widened(real), widened(imag))


@translates("as_complex", Old("as_complex"))
def as_complex(x: Tensor) -> Tensor:
    """torch.view_as_complex would refuse most strides and offsets."""
    pairs = widened(x)
    return call(torch.complex, pairs[..., 0], pairs[..., 1])


@translates("as_real", Old("as_real"))
def as_real(x: Tensor) -> Tensor:
    return narrowed(torch.view_as_real(x.resolve_conj()), x)


@translates("real", Old("real"))
def real(x: Tensor) -> Tensor:
    return narrowed(torch.real(x), x)


@translates("imag", Old("imag"))
def imag(x: Tensor) -> Tensor:
    return narrowed(torch.imag(x), x)


@translates("conj", Old("conj"))
def conj(x: Tensor) -> Tensor:
    """torch.conj would give a lazy view, which .numpy() refuses."""
    return torch.conj_physical(x)


@translates("abs", Old("abs"))
def magnitude(x: Tensor) -> Tensor:
    return narrowed(call(exportable.magnitude, x), x) if x.dtype.is_complex else torch.abs(x)


@translates("angle", Old("angle"))
def angle(x: Tensor) -> Tensor:
    return narrowed(call(exportable.angle, x), x)
