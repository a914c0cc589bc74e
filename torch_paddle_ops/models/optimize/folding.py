"""Folds batch norms and other affine maps into the convolution or linear layer beside them."""

import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..build.layers import Layer
from ..build.patterns import declared_value, is_call, only_user, other_operand, rank_of
from .constants import ARITHMETIC
from .graph import Rewrite, constant_of, plain_layer

_TRANSPOSED = (nn.ConvTranspose2d, nn.ConvTranspose3d)
_KINDS = (nn.Linear, nn.Conv2d, nn.Conv3d, *_TRANSPOSED)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_OPTIONS = ("stride", "padding", "output_padding", "dilation", "groups", "padding_mode")


@dataclass
class Product:
    """One call of a convolution or a linear layer. It lies in its node's meta."""

    kind: type[nn.Module]
    weight: Tensor
    bias: Tensor | None = None
    options: dict[str, Any] = field(default_factory=dict)
    layer: Layer | None = None  # that made the call

    @property
    def groups(self) -> int:
        return self.options.get("groups", 1)

    @property
    def outputs(self) -> int:
        return self.weight.shape[1] * self.groups if self.kind in _TRANSPOSED else len(self.weight)

    @property
    def inputs(self) -> int:
        return len(self.weight) if self.kind in _TRANSPOSED else self.weight.shape[1] * self.groups

    @property
    def channel_axis(self) -> int:
        """Of its input and its result, from the end."""
        return 1 - self.weight.dim()

    def scaled(self, factors: Tensor, along_outputs: bool) -> Tensor:
        """The weight in float64, times a factor for each output channel or each input channel."""
        grouped = self.weight.double().unflatten(0, (self.groups, -1))
        shape = [self.groups] + [1] * self.weight.dim()
        shape[1 if along_outputs != (self.kind in _TRANSPOSED) else 2] = -1
        return (grouped * factors.reshape(shape)).flatten(0, 1)


class Affine(NamedTuple):
    """x * scale + shift, with a float64 number for each channel."""

    x: fx.Node
    scale: Tensor
    shift: Tensor


def product_of(node: Any) -> Product | None:
    return node.meta.get("product") if isinstance(node, fx.Node) else None


def find_products(rewrite: Rewrite) -> None:
    """Folding the constants may have given a functional call a constant weight."""
    for node in rewrite.nodes():
        product = None
        if (layer := plain_layer(node, *_KINDS)) is not None:
            options = {name: getattr(layer, name) for name in _OPTIONS if hasattr(layer, name)}
            product = Product(type(layer), layer.weight, layer.bias, options, node.meta["layer"])
        elif is_call(node, F.conv2d, F.linear, torch.matmul) and len(node.args) == 2:
            product = _functional_product(node)
        if product and product.weight.is_floating_point() and product.weight.numel():
            node.meta["product"] = product
            node.args, node.kwargs = node.args[:1], {}


def _functional_product(node: fx.Node) -> Product | None:
    weight = constant_of(node.args[1])
    if weight is None or node.all_input_nodes != list(node.args):
        return None
    if node.target is F.conv2d:
        return Product(nn.Conv2d, weight, options=dict(node.kwargs))
    if weight.dim() != 2:
        return None
    return Product(nn.Linear, weight if node.target is F.linear else weight.t())


def fold_affine_maps(rewrite: Rewrite) -> None:
    nodes = [node for node in rewrite.nodes() if product_of(node)]
    for node in nodes:
        while _fold_following(rewrite, node):
            pass
    for node in nodes:
        while _fold_preceding(rewrite, node):
            pass


def _fold_following(rewrite: Rewrite, node: fx.Node) -> bool:
    product, user = node.meta["product"], only_user(node)
    affine = user and _as_affine(user, product, product.outputs)
    if not user or not affine or affine.x is not node:
        return False
    bias = affine.shift if product.bias is None else product.bias * affine.scale + affine.shift
    if not _set_tensors(product, product.scaled(affine.scale, along_outputs=True), bias):
        return False
    _note(rewrite, node, user)
    rewrite.replace(user, node)
    return True


def _fold_preceding(rewrite: Rewrite, node: fx.Node) -> bool:
    product: Product = node.meta["product"]
    source: Any = node.args[0]
    affine = only_user(source) and _as_affine(source, product, product.inputs, is_input=True)
    if not affine:
        return False
    bias = product.bias
    if affine.shift.any():
        # Padding is not shifted, and in a transposed convolution not every tap meets an input.
        if product.kind in _TRANSPOSED or product.options.get("padding") not in (None, (0, 0)):
            return False
        shifts = product.scaled(affine.shift, along_outputs=False).flatten(1).sum(1)
        bias = shifts if bias is None else bias + shifts
    if not _set_tensors(product, product.scaled(affine.scale, along_outputs=False), bias):
        return False
    _note(rewrite, node, source)
    rewrite.replace(source, affine.x)
    return True


def _set_tensors(product: Product, weight: Tensor, bias: Tensor | None) -> bool:
    """False if they would overflow."""
    weight = weight.to(product.weight.dtype)
    bias = None if bias is None else bias.to(weight.dtype)
    if not (weight.isfinite().all() and (bias is None or bias.isfinite().all())):
        return False
    product.weight, product.bias = weight, bias
    return True


def _note(rewrite: Rewrite, *nodes: fx.Node) -> None:
    names = [rewrite.name_of(node.meta["layer"]) for node in nodes if node.op == "call_module"]
    rewrite.folded.update(dict.fromkeys(names))


def _as_affine(
    node: fx.Node, product: Product, channels: int, is_input: bool = False
) -> Affine | None:
    """If the node scales and shifts the channels of the product's result, or of its input."""
    ones = product.weight.new_ones(channels, dtype=torch.float64)
    if (norm := plain_layer(node, *_BATCH_NORMS)) is not None:
        has_same_channels = rank_of(node) == 1 - product.channel_axis
        if norm.running_mean is None or not has_same_channels:
            return None
        scale = (norm.running_var.double() + norm.eps).rsqrt()
        scale = scale if norm.weight is None else scale * norm.weight
        shift = -norm.running_mean * scale
        shift = shift if norm.bias is None else shift + norm.bias
        return Affine(node.args[0], scale, shift)  # type: ignore[arg-type]

    if not is_call(node, *ARITHMETIC):
        return None
    tensors = [each for each in node.all_input_nodes if constant_of(each) is None]
    if len(tensors) != 1 or (is_input and not _keeps_shape_and_dtype(node, tensors[0], product)):
        return None
    (x,) = tensors
    operand = _for_each_channel(other_operand(node, x), ones, product.channel_axis, rank_of(x))
    if operand is None:
        return None
    if node.target is operator.add:
        return Affine(x, ones, operand)
    if node.target is operator.mul:
        return Affine(x, operand, ones * 0)
    if node.target is operator.sub:
        return Affine(x, ones, -operand) if node.args[0] is x else Affine(x, -ones, operand)
    return Affine(x, 1 / operand, ones * 0) if node.args[0] is x else None


def _keeps_shape_and_dtype(node: fx.Node, x: fx.Node, product: Product) -> bool:
    before, after = declared_value(x), declared_value(node)
    if not (before and after and before.shape and before.dtype == after.dtype):
        return False
    axis = product.channel_axis
    return len(before.shape) >= -axis and before.shape[axis] == product.inputs


def _for_each_channel(operand: Any, ones: Tensor, axis: int, rank: int | None) -> Tensor | None:
    if isinstance(operand, int | float):
        return ones * operand
    constant = constant_of(operand)
    if constant is None or constant.dim() > (rank or -axis) or not constant.is_floating_point():
        return None
    lies_along_axis = constant.dim() >= -axis and constant.shape[axis] == constant.numel()
    is_per_channel = lies_along_axis and constant.numel() == len(ones)
    return ones * constant.flatten() if constant.numel() == 1 or is_per_channel else None
