"""The back end of torch's own layers, for any device and dtype.

They fuse nothing. So a product's residual and finish stay calls of their own, which work in place.
On a GPU, a launched run joins them again.
"""

import torch
from torch import Tensor, fx, nn

from ..product import Product, is_product
from ..rewrite import Rewrite
from ..rule import rule


@rule(is_product)
def torch_layer(rewrite: Rewrite, node: fx.Node) -> None:
    product = rewrite.products[node]
    call = rewrite.add_layer_call(node, product, lambda: _layer(product), None, node.args[0])
    rewrite.replace(node, call)


def _layer(product: Product) -> nn.Module:
    weight, options = product.weight, dict(product.options)
    if product.kind is not nn.Linear:
        options["kernel_size"] = weight.shape[2:]
    if product.kind in (nn.Conv2d, nn.Conv3d):
        options.pop("output_padding", None)
    layer = product.kind(product.inputs, product.outputs, **options, bias=False, device="meta")
    if weight.dim() == 4:
        weight = weight.contiguous(memory_format=torch.channels_last)
    layer.weight = _frozen(weight)
    if product.bias is not None:
        layer.bias = _frozen(product.bias)
    return layer


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach(), requires_grad=False)
