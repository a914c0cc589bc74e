"""The shapes that layers give. Each is read as it is now, since a user may have changed it."""

from typing import Any

from torch import nn

from ....nn import DeformConv2D
from ...runtime._in_torch import BATCH_NORMS
from ..facts import Layer
from .image_shapes import convolved, convolved_transposed
from .kinds import TensorType
from .shapes import Sizes
from .sizes import Axis, Size

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, DeformConv2D)
_TRANSPOSED_CONVOLUTIONS = (nn.ConvTranspose2d, nn.ConvTranspose3d)
_RECURRENT = (nn.LSTM, nn.GRU, nn.RNN)
_KEEPING_THE_SHAPE = (
    *BATCH_NORMS,
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.PReLU, nn.Dropout, nn.Identity),
)
KINDS = (
    *_CONVOLUTIONS,
    *_TRANSPOSED_CONVOLUTIONS,
    *_RECURRENT,
    *_KEEPING_THE_SHAPE,
    *(nn.Linear, nn.Embedding),
)


def shape_of_layer(layer: Layer, x: TensorType) -> Sizes | tuple[Sizes, ...]:
    """Its module is one of KINDS."""
    module: Any = layer.module
    if isinstance(module, nn.Linear):
        return [*x.sizes()[:-1], _weight_size(layer, 0)]
    if isinstance(module, nn.Embedding):
        return [*x.sizes(), _weight_size(layer, 1)]
    if isinstance(module, _CONVOLUTIONS):
        window = (_taps(layer), module.stride, module.padding, module.dilation)
        return convolved(x, _weight_size(layer, 0), *window)
    if isinstance(module, _TRANSPOSED_CONVOLUTIONS):
        return convolved_transposed(x, _weight_size(layer, 1) * module.groups, _taps(layer), module)
    if isinstance(module, _RECURRENT):
        width = _weight_size(layer, 1, "weight_hh_l0") * (2 if module.bidirectional else 1)
        return ([*x.sizes()[:-1], width],)
    return x.sizes()


def _taps(layer: Layer) -> Sizes:
    module: Any = layer.module
    return [_weight_size(layer, dim) for dim in range(2, module.weight.dim())]


def _weight_size(layer: Layer, dim: int, name: str = "weight") -> Size:
    """`dim` is in the module's layout."""
    size, held = getattr(layer.module, name).shape[dim], layer.tensors.get(name)
    if held is None or held.stored is None:
        return Size.of(size)
    return Size.along(Axis(held.stored, 1 - dim if held.is_transposed else dim), size)
